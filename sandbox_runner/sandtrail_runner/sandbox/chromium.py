"""The command that starts Chromium, with all that it would do on its own switched off."""

import json
from typing import Final

from sandtrail.model.text import encode

# The programs themselves: a distribution's wrapper needs files that a sandbox does not have.
_PLACES: Final = (
    "/usr/lib/chromium/chromium", "/usr/lib64/chromium-browser/chromium-browser",
    "/usr/lib/chromium/chromium-headless-shell", "/opt/google/chrome/chrome",
    "/ms-playwright/chromium-*/chrome-linux*/chrome",
)  # fmt: skip
# Some services have no switch, only an address. Chromium refuses this port by itself, so
# nothing reaches the gateway, not even as a proxy.
_NOWHERE: Final = "https://nowhere.invalid:1"
_FEATURES_OFF: Final = (
    "AimEnabled", "AutofillServerCommunication", "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying",
    "OptimizationHints", "PaintHolding", "PreconnectToSearch", "SpareRendererForSitePerProcess",
    "Translate", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "InitialWebUI",
)  # fmt: skip
_FLAGS: Final = (
    "--headless", "--remote-debugging-pipe", "--window-size=1280,800", "--hide-scrollbars",
    # Its own sandbox needs namespaces, which a workload may not make.
    "--no-sandbox", "--no-zygote", "--disable-site-isolation-trials",
    "--disable-gpu", "--disable-software-rasterizer", "--in-process-gpu", "--disable-dev-shm-usage",
    "--mute-audio", "--no-first-run", "--no-default-browser-check", "--password-store=basic",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-default-apps", "--disable-extensions", "--disable-breakpad",
    "--disable-component-extensions-with-background-pages", "--disable-field-trial-config",
    "--disable-domain-reliability", "--disable-client-side-phishing-detection", "--no-pings",
    "--disable-background-timer-throttling", "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding", "--disable-back-forward-cache", "--disable-popup-blocking",
    "--disable-quic", "--log-level=3", f"--disable-features={','.join(_FEATURES_OFF)}",
    "--enable-features=CDPScreenshotNewSurface",  # or a tab at the back gives no screenshot
    f"--gaia-url={_NOWHERE}", f"--gcm-checkin-url={_NOWHERE}",
    f"--component-updater=url-source={_NOWHERE}",
)  # fmt: skip
_PREFERENCES: Final = {
    "alternate_error_pages": {"enabled": False},
    "autofill": {"profile_enabled": False, "credit_card_enabled": False},
    "credentials_enable_service": False,
    "net": {"network_prediction_options": 2},  # never
    "profile": {"password_manager_leak_detection": False},
    "safebrowsing": {"enabled": False},
    "search": {"suggest_enabled": False},
}
_STATE: Final = {"dns_over_https": {"mode": "off"}}
# Chromium ignores SSL_CERT_FILE, so its certificates go into the profile as trusted authorities.
_SCRIPT: Final = r"""
for program in ${PROGRAM:+"$PROGRAM"} ${PLACES}; do [ -x "$program" ] && break; done
[ -x "$program" ] || exit 127
mkdir -p "$HOME/profile/Default" || exit
printf %s "$STATE" > "$HOME/profile/Local State"
{
    printf '%s,"certificates":{"ca_certificates":[' "${PREFERENCES%?}"
    [ -r "$SSL_CERT_FILE" ] && sed -n '/-BEGIN CERTIFICATE-/{h;d;};H
        /-END CERTIFICATE-/{g;s/-----[A-Z ]*-----//g;s/[^A-Za-z0-9+/=]//g;s/.*/"&",/p;}' \
        "$SSL_CERT_FILE"
    printf '""]}}'
} > "$HOME/profile/Default/Preferences"
exec "$program" "$@" --user-data-dir="$HOME/profile" about:blank 3<&0 4>&1 </dev/null >&2
"""


def launch_command(folder: str, program: bytes) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Its arguments and variables. All its own files go into `folder`."""
    env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"], folder) | {
        "PLACES": "" if program else " ".join(_PLACES),
        "PREFERENCES": json.dumps(_PREFERENCES),
        "STATE": json.dumps(_STATE),
    }
    argv = [encode(word) for word in ("/bin/sh", "-c", _SCRIPT, "sh", *_FLAGS)]
    return argv, {encode(k): encode(v) for k, v in env.items()} | {b"PROGRAM": program}
