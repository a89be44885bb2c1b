"""Check what users install: `./run wheel`.

The wheel and the last commit's git URL are each installed for the oldest and the newest Python that the package
declares. Each install runs the demo outside the checkout, first without R and then with it.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ("most_bridge/py.typed", "most_bridge/r_reference/DESCRIPTION", "most_bridge/datasets/README.md")


def run(*command: str | Path, **options: object) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)  # type: ignore[call-overload]
    if done.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def check_install(source: str, environment: str, folder: Path) -> None:
    prefix = ROOT / ".pixi" / "envs" / environment
    run("uv", "venv", "--python", prefix / "bin" / "python", folder)
    run("uv", "pip", "install", "--python", folder, source)
    plain = {"HOME": str(folder), "PATH": os.defpath, "OPENBLAS_NUM_THREADS": "1"}
    plain |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    for with_r in (False, True):
        if with_r:
            # rpy2 comes from the environment that the virtual one was made from.
            settings = folder / "pyvenv.cfg"
            settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
            plain["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.defpath}"
        output = run(folder / "bin" / "most-bridge", "demo", "--out", folder / f"demo-{with_r}", cwd=folder, env=plain)
        if "match" not in output or ("stored" in output) == with_r:
            sys.exit(f"The demo did not compare with {'live' if with_r else 'stored'} R results:\n{output}")
        print(f"ok: {environment} Python, {source.split('/')[-1]}, {'with' if with_r else 'without'} R", flush=True)


def main() -> None:
    run("pixi", "install", "--environment", "oldest", "--environment", "newest", cwd=ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        run("uv", "build", "--out-dir", scratch, ROOT)
        wheel = next(Path(scratch).glob("*.whl"))
        if missing := set(SHIPPED) - set(zipfile.ZipFile(wheel).namelist()):
            sys.exit(f"The wheel lacks {', '.join(sorted(missing))}.")
        for environment in ("oldest", "newest"):
            for kind, source in {"wheel": str(wheel), "git": f"git+{ROOT.as_uri()}"}.items():
                check_install(source, environment, Path(scratch) / f"{environment}-{kind}")


if __name__ == "__main__":
    main()
