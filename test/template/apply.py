"""Applies the formula's template states to a folder that holds a system, as Salt would.

Usage: apply.py ROOT PACKAGE-FOLDER TEMPLATE, with the pillar on stdin, in a mount namespace of its own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
# Only Qubes has these.
QUBES_PACKAGE, UPDATES_PROXY = "qubes-core-agent-networking", " --https-proxy http://127.0.0.1:8082"


def succeeds(root: Path, command: str) -> bool:
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}
    command = command.replace(UPDATES_PROXY, "")
    done = subprocess.run(["chroot", root, "sh", "-c", command], env=env, capture_output=True, text=True)
    if done.returncode != 0 and done.stderr:
        print(f"{command}\n{done.stdout[-2000:]}{done.stderr[-2000:]}", file=sys.stderr)
    return done.returncode == 0


def content(packages: Path, arguments: dict[str, Any]) -> bytes:
    if "contents" in arguments:
        return str(arguments["contents"]).encode()
    source = Path(arguments["source"].removeprefix("salt://"))
    if source.parent.name == "packages":
        return next(packages.glob(source.stem + "_*.deb")).read_bytes()
    return (SOURCE / "salt" / source).read_bytes()


def apply(root: Path, packages: Path, function: str, arguments: dict[str, Any]) -> bool:
    name = arguments["name"]
    if "unless" in arguments and succeeds(root, f"({arguments['unless']}) 2>/dev/null"):
        return True
    if function == "pkg.installed":
        names = " ".join(p for p in arguments["pkgs"] if p != QUBES_PACKAGE)
        # Qubes' templates install no recommended packages.
        return succeeds(root, f"apt-get update -qq && apt-get install -qq --yes --no-install-recommends {names}")
    if function == "file.managed":
        file = root / name.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content(packages, arguments))
        file.chmod(int(arguments["mode"], 8))
        return True
    return succeeds(root, {"cmd.run": name, "service.enabled": f"systemctl enable {name}"}[function])


def main() -> None:
    root, packages, template = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    request = {"Pillar": sys.stdin.read(), "Grains": {"id": template, "os_family": "Debian"}}
    render = [sys.executable, str(SOURCE / "test/dom0/testdata/salt/render.py"), str(SOURCE / "salt"), "qubicle"]
    steps = json.loads(subprocess.check_output(render, input=json.dumps(request), text=True))
    subprocess.run(["mount", "-t", "proc", "proc", root / "proc"], check=True)
    # The system fetches packages as this machine does.
    for shared in ["etc/ssl/certs/ca-certificates.crt", "etc/hosts"]:
        (root / shared).touch()
        subprocess.run(["mount", "--bind", "-o", "ro", Path("/") / shared, root / shared], check=True)
    os.environ["npm_config_cafile"] = "/etc/ssl/certs/ca-certificates.crt"
    for step in steps:
        if not apply(root, packages, step["Function"], step["Args"]):
            sys.exit(f"the state {step['ID']} has failed")


main()
