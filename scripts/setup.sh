# Sourced by scripts/demo and scripts/test: prepares the system libraries and .venv, and activates it.
# $1 is the package's extra to install; further arguments are more Debian packages.

extra=$1
shift
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=
for name in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
    if "$name" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
        python=$name
        break
    fi
done
[ -n "$python" ] || { echo "Python 3.11 to 3.14 is needed. Set PYTHON to one." >&2; exit 2; }

packages=(libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libfontconfig1 fonts-dejavu-core libdbus-1-3
    libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
    libxcb-render-util0 libxcb-xinerama0 libxcb-shape0 libopenjp2-7 "$@")
"$python" -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)

if command -v apt-get >/dev/null; then
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
    missing=()
    for package in "${packages[@]}"; do
        grep -qxE "$package(t64)?" <<<"$installed" || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        sudo=()
        [ "$(id -u)" = 0 ] || sudo=(sudo -n)
        if ! { "${sudo[@]}" apt-get update -qq &&
            "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null; }; then
            echo "Some system libraries are missing. If what follows fails, run this and try again:" >&2
            echo "  sudo apt-get update && sudo apt-get install -y ${missing[*]}" >&2
        fi
    fi
elif command -v dnf >/dev/null; then
    echo "If napari does not start, run this and try again:" >&2
    echo "  sudo dnf install -y mesa-libGL mesa-libEGL mesa-dri-drivers glib2 fontconfig dbus-libs" \
        "libxkbcommon-x11 xcb-util-cursor xcb-util-wm xcb-util-image xcb-util-keysyms" \
        "xcb-util-renderutil openjpeg2 xorg-x11-server-Xvfb" >&2
fi

if [ ! -x .venv/bin/uv ]; then
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check uv
fi
# uv installs several times faster than pip, but reads neither pip's index nor the system's certificates.
index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
[ -z "$index" ] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
echo "Installing into .venv (several GB the first time)" >&2
UV_SYSTEM_CERTS=1 .venv/bin/uv pip install --quiet --python .venv --compile-bytecode --editable ".[$extra]"
export PATH="$PWD/.venv/bin:$PATH"
