"""What runs inside a container. It needs bash and a few core utilities, and no Python.

A step's processes are known by their limit on file locks. Linux has ignored that limit since 2.4, every
child inherits it, even after `setsid` or `env -i`, and anyone can read it in /proc.

The scripts run in POSIX mode only so that bash does not read the image's BASH_ENV first.
"""

from __future__ import annotations

from .. import layout, processes

SHARED = "/.skyiac"  # the node's folder `container`
STOP_SIGNAL = "USR1"  # not TERM, which a job's `pkill bash` would send to process 1 too
_GRACE = round(processes.TERM_GRACE_SECONDS)

_COMMON = f"""
set +o posix
shopt -s nullglob dotglob
exec 9<> <(:)
pause() {{ read -r -t "$1" -u 9; }}
find_own() {{  # with no mark: all of the container's but process 1 and this one
    own=()
    for process in /proc/[0-9]*; do
        [[ ${{process#/proc/}} == @(1|$$) ]] && continue
        text=; read -r -d '' text < "$process/stat"
        fields=(${{text##*) }})
        # A zombie is left out, unless it has threads that still run.
        [[ ! $text || (${{fields[0]}} == Z && ${{fields[17]}} == 1) ]] && continue
        if [[ $1 ]]; then
            text=; read -r -d '' text < "$process/limits"
            [[ $text == *"file locks "*" $1 "* ]] || continue
        else
            [[ $process/ns/mnt -ef /proc/$$/ns/mnt ]] || continue  # `--pid=host` shows the machine's too
        fi
        # The oldest first. A shell whose child went before it would run its next line.
        own[fields[19]*2**22+${{process#/proc/}}]=${{process#/proc/}}
    done 2>/dev/null
    own=("${{own[@]}}")
    [[ ${{own[*]}} ]]
}}
end_own() {{  # $2 is the seconds between TERM and KILL
    [[ $1 ]] || for step in {SHARED}/steps/*; do : > "$step/ended"; done
    find_own "$1" || return
    (( $2 )) && {{ kill -TERM "${{own[@]}}"; kill -CONT "${{own[@]}}"; }}
    SECONDS=0
    while find_own "$1" && (( SECONDS < $2 + 30 )); do
        (( $2 && SECONDS <= $2 )) || kill -KILL "${{own[@]}}"
        pause 0.05
    done
}} 2>/dev/null
give_back() {{  # root's files would be in the way of the login user's next sync
    [[ -O {SHARED} ]] || find ~/{layout.WORKDIR}/ {SHARED}/files -xdev -user 0 \\
        -exec chown -h "$(stat -c %u:%g {SHARED})" {{}} + 2>/dev/null
}}
"""

# Process 1. It reaps orphans, and has no child that a job's `pkill sleep` could end. The kernel kills all
# the others when it exits, so when the container or its machine is stopped, it first gives them their TERM.
KEEP = f"""{_COMMON}
trap : TERM INT HUP
trap 'echo >&9' {STOP_SIGNAL}
until read -r -u 9; do :; done
end_own "" {_GRACE}
give_back
exit 0
"""

# Arguments: the mark, the step's folder, and the command.
RUN = """
set +o posix
exec < /dev/null > "$2/output" 2>&1
ulimit -x "$1" && [[ ! -e $2/ended ]] || exit 125
export SKYIAC_IMAGE_PATH=$PATH
trap : TERM INT HUP  # for a script's `kill 0`
cd
{ "${@:3}"; } 2>/dev/null
code=$?
# A script that was ended may exit with 0. The file has its space already, should the disk be full.
[[ -e $2/ended ]] || echo $code 1<> "$2/code"
"""

# Arguments: the mark, and the seconds between TERM and KILL if they are not the usual ones.
END = f"""{_COMMON}
end_own "$1" "${{2-{_GRACE}}}"
give_back
exit 0
"""

# Argument: the mark. It prints how many processes a script left, and returns when they have ended.
WATCH = f"""{_COMMON}
for _ in 1 2 3 4 5 6; do find_own "$1" && pause 0.05; done
give_back
echo "${{#own[@]}}"
[[ ${{own[*]}} ]] || exit 0
while [[ ${{own[*]}} ]]; do
    if [[ -e /proc/${{own[0]}} ]]; then pause 1; else find_own "$1"; fi
done
give_back
"""

# A container cannot be given another mount, and a later `up` may bring more files. So they are linked.
LINK = f"""
set +o posix
shopt -s nullglob dotglob
is_mount() {{
    local mount
    for mount in {SHARED}/mounts/*; do [[ $mount -ef $1 ]] && return; done
    return 1
}}
link_entries() {{
    local source target
    for source in "$1"/*; do
        target=$2/${{source##*/}}
        if [[ $source -ef $target ]] || is_mount "$target"; then
            continue
        elif [[ -d $target && -d $source ]]; then
            link_entries "$source" "$target"
        elif [[ -d $target ]]; then
            echo "$target is a folder in the image, and its source in file_mounts is a file" >&2
            exit 1
        else
            ln -sfn -- "$source" "$target" || exit
        fi
    done
}}
link_entries {SHARED}/files/home ~
link_entries {SHARED}/files/root ""
"""

# Argument: the agent's zipapp. Nothing here is vital, and the image may be read-only.
FURNISH = """
set +o posix
mkdir -p ~/.config/git && printf '[safe]\\n\\tdirectory = *\\n' >> ~/.config/git/config
python3 -I -c 'import os, sys; sys.path.insert(0, sys.argv[1]); from skyiac.agent import tools
tools.provide(os.environ["HOME"])' "$1"
exit 0
"""

# Arguments: none for a login, or a command.
ENTER = f"""
set +o posix
export SKYIAC_IMAGE_PATH=$PATH
cd ~/{layout.WORKDIR}
exec bash --login ${{1+-c "$1"}}
"""

PROFILE = f"""\
# Debian's /etc/profile has just reset the image's PATH.
export PATH="${{SKYIAC_IMAGE_PATH:-$PATH}}:{SHARED}/bin"
"""

SUDO = r"""#!/bin/sh
# The image has no sudo, and jobs are root already.
while :; do
    case $1 in
        -E | -H | -n | -S | --preserve-env* | --non-interactive | --set-home) shift ;;
        --) shift; break ;;
        -*) echo "skyiac: this image has no sudo; install it to use $1" >&2; exit 1 ;;
        *) break ;;
    esac
done
exec env "$@"
"""
