"""The script that Streamlit runs for each view."""

from sandtrail_dashboard.shell import run

run()
