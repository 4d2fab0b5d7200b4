"""python, pip, uv, conda and git on a cloud node, each installed when it is first called.

`provide` only writes files, none of which needs the agent afterwards:

    env.sh        read by every bash: sets PATH and defines the `conda` function
    bin/          shims, last on PATH, so that any real command wins
    python/       a virtual environment on the image's python3, first on PATH if the image has no pip
    first/uv      in front of that, to point `uv pip --system` at it
    install.py    a copy of tools_install.py, which fills installed/
"""

from __future__ import annotations

import os
import pkgutil
import shlex
import stat
import sys

from . import layout

FOLDER = ".skyiac-tools"

_ENV = r"""
__skyiac_wants_python() {
    for __skyiac_file in @ROOT@/python/lib/*/site-packages/*.dist-info; do
        [ -e "$__skyiac_file" ] && return 0  # a pip that came later must not hide these packages
    done
    for __skyiac_file in "$(command -v pip)" "$(command -v pip3)"; do
        case $__skyiac_file in "" | @ROOT@/*) ;; *) return 1 ;; esac
    done
    for __skyiac_file in "$(command -v python)" "$(command -v python3)"; do
        case $__skyiac_file in "" | @ROOT@/*) ;; *) [ "$__skyiac_file" -ef @PYTHON@ ] || return 1 ;; esac
    done
}
case :$PATH: in *:@ROOT@/bin:*) ;; *)
    if __skyiac_wants_python; then
        PATH=@ROOT@/first:@ROOT@/python/bin:$PATH
    else  # the image's pip then installs under ~/.local, where it would otherwise refuse
        export PIP_BREAK_SYSTEM_PACKAGES="${PIP_BREAK_SYSTEM_PACKAGES-1}"
        PATH=$PATH:$HOME/.local/bin
    fi
    export PATH="$PATH":@ROOT@/bin
esac
unset -f __skyiac_wants_python
unset __skyiac_file

if [ -n "${BASH_VERSION-}" ] && ! declare -F conda >/dev/null; then
    conda() {
        local __skyiac_base
        __skyiac_base=$(@ROOT@/bin/conda info --base </dev/null) || return
        if [ -r "$__skyiac_base/etc/profile.d/conda.sh" ]; then
            . "$__skyiac_base/etc/profile.d/conda.sh" && conda "$@"
        else
            command conda "$@"
        fi
    }
    # A function stays exported when conda redefines it, and a child script then needs its helpers too.
    __conda_exe() { :; }
    __conda_hashr() { :; }
    __conda_activate() { :; }
    __conda_reactivate() { :; }
    __add_sys_prefix_to_path() { :; }
    export -f conda __conda_exe __conda_hashr __conda_activate __conda_reactivate __add_sys_prefix_to_path
fi
"""

# Bash remembers where it found a command, so a shim is still called after a real one has appeared.
_SHIM = r"""#!/bin/bash
run_real() {
    local found
    while IFS= read -r -u 9 found; do
        [[ $found -ef @ROOT@/bin/$1 ]] || exec "$found" "${@:2}" 9<&-
    done 9<<<"$(type -aP "$1" || echo @ROOT@/bin/"$1")"
}
need() { [[ -e @ROOT@/installed/$1 ]] || @PYTHON@ -I @ROOT@/install.py "$1" </dev/null >&2 || exit; }
"""
_PIP = """\
run_real pip "$@"
run_real pip3 "$@"
exec @ROOT@/python/bin/python -m pip "$@"
"""
_SHIMS = {
    "python": """\
run_real python "$@"
exec python3 "$@"
""",
    "pip": _PIP,
    "pip3": _PIP,
    "uv": """\
# `--system` passes over virtual environments, and the Python that it would find is not the user's to change.
if [[ " $* " == *" pip "* && $(type -P python) == @ROOT@/python/bin/python ]]; then
    if [[ " $* " == *" --system "* || ${UV_SYSTEM_PYTHON-} =~ ^(1|true)$ ]]; then
        export UV_PYTHON=${UV_PYTHON:-@ROOT@/python/bin/python}
    fi
fi
run_real uv "$@"
need uv
exec @ROOT@/installed/uv/bin/uv "$@"
""",
    "uvx": """\
run_real uvx "$@"
exec @ROOT@/bin/uv tool run "$@"
""",
    "conda": """\
run_real conda "$@"
need conda
exec @ROOT@/conda/bin/conda "$@"
""",
    "git": """\
run_real git "$@"
need git
PATH=$PATH:/usr/bin run_real git "$@"
echo "skyiac: git was installed, but is not on PATH" >&2
exit 127
""",
}

# `source activate` looks on PATH before it looks in the working folder.
_ACTIVATE = """\
if [ -f ./activate ] && ! [ ./activate -ef @ROOT@/bin/activate ]; then
    . ./activate
else
    . @ROOT@/env.sh
    conda activate "$@"
fi
"""

_VENV_PIP = """\
#!/bin/bash
exec @ROOT@/python/bin/python -m pip "$@"
"""

# Behind the real pip on the module path, so it is found only until that is there.
_PIP_MODULE = """\
import os, subprocess, sys

if __name__ != "__main__":
    raise ModuleNotFoundError("No module named 'pip'", name="pip")
if subprocess.call({install!r}, stdin=subprocess.DEVNULL, stdout=2):
    sys.exit(1)
os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])
"""


def provide(home: str) -> None:
    """Make the commands callable in the user's shells. Nothing is downloaded until one is called."""
    root = os.path.join(os.path.abspath(home), FOLDER)
    python = os.path.realpath(sys.executable)

    def fill(text: str) -> bytes:
        return os.fsencode(text.replace("@ROOT@", shlex.quote(root)).replace("@PYTHON@", shlex.quote(python)))

    _write(f"{root}/install.py", pkgutil.get_data(__name__, "tools_install.py") or b"")
    for name, body in _SHIMS.items():
        _write(f"{root}/bin/{name}", fill(_SHIM + body), 0o755)
    _write(f"{root}/bin/activate", fill(_ACTIVATE))
    _link("../bin/uv", f"{root}/first/uv")
    _make_environment(root, python)
    for name in ("pip", "pip3"):
        if not os.path.exists(f"{root}/python/bin/{name}"):  # an upgrade of pip replaces them
            _write(f"{root}/python/bin/{name}", fill(_VENV_PIP), 0o755)
    _write(f"{root}/env.sh", fill(_ENV))
    _hook(home, fill("[ ! -r @ROOT@/env.sh ] || . @ROOT@/env.sh  # skyiac: python, pip, uv, conda, git\n"))


def _make_environment(root: str, python: str) -> None:
    """Not with `venv`, whose bin/activate would be the one that `source activate` finds."""
    folder, version = f"{root}/python", f"python{sys.version_info[0]}.{sys.version_info[1]}"
    settings = (
        f"home = {os.path.dirname(python)}\ninclude-system-site-packages = true\n"
        f"version = {'.'.join(map(str, sys.version_info[:3]))}\n"
    )
    _write(f"{folder}/pyvenv.cfg", os.fsencode(settings))
    install = [python, "-I", f"{root}/install.py", "pip"]
    _write(f"{root}/until-installed/pip.py", _PIP_MODULE.format(install=install).encode())
    os.makedirs(f"{root}/installed/pip", exist_ok=True)  # Python 3.15 complains of a path that is not there
    paths = b"../../../../installed/pip\n../../../../until-installed\n"
    _write(f"{folder}/lib/{version}/site-packages/skyiac-pip.pth", paths)
    _link("lib", f"{folder}/lib64")
    for name in ("python", "python3", version):
        _link(python, f"{folder}/bin/{name}")


def _hook(home: str, line: bytes) -> None:
    """At the top: above the early return that `ssh NODE COMMAND` takes, and so that later lines win."""
    profiles = [os.path.join(home, name) for name in (".bash_profile", ".bash_login", ".profile")]
    profile = next(filter(os.path.exists, profiles), profiles[-1])
    for path in (os.path.join(home, ".bashrc"), profile):
        text = _read(path)
        if line not in text and not (path == profile and b".bashrc" in text):
            mode = stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o644
            _write(os.path.realpath(path), line + text, mode)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def _write(path: str, data: bytes, mode: int = 0o644) -> None:
    if _read(path) != data:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        layout.write_file(path, data)
    os.chmod(path, mode)


def _link(target: str, path: str) -> None:
    if not (os.path.islink(path) and os.readlink(path) == target):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        scratch = f"{path}.{os.urandom(4).hex()}.tmp"
        os.symlink(target, scratch)
        os.replace(scratch, path)
