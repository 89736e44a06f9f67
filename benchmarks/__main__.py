"""`python -m benchmarks [NAME...]` prints the manual's performance figures. It needs root."""

import subprocess
import sys

BENCHMARKS = {
    "ebpf": ["overhead", "--backend=bubblewrap", "--pairs=7"],
    "gvisor": ["overhead", "--pairs=5", "coding", "storm"],
    "guard": ["guard"],
    "guard-bubblewrap": ["guard", "--backend=bubblewrap", "coding", "storm"],
    **{name: [name] for name in ("start", "containers", "recorder", "storage", "soak")},
    **{name: [name] for name in ("service", "answers", "long_runs", "gateway", "dashboard")},
    **{name: [name] for name in ("transfer", "scaling")},
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
failed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"# {name}", flush=True)
    module, *options = BENCHMARKS[name]
    if subprocess.run([sys.executable, "-um", f"benchmarks.{module}", *options]).returncode:
        failed.append(name)
sys.exit(f"these failed: {', '.join(failed)}" if failed else 0)
