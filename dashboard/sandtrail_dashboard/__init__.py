"""The dashboard: Streamlit pages over the SDK."""
