#!/bin/sh
# Installs or upgrades the station on 64-bit Raspberry Pi OS or Debian. Run it as root, as often as you like:
# it keeps the settings and journal, and a failed download or build leaves the installed version running.
set -eu
umask 022

source_dir=$(cd "$(dirname "$0")/.." && pwd)
prefix=/opt/anuran-station
settings=/etc/anuran-station/station.toml
state=/var/lib/anuran-station

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

[ "$(id -u)" = 0 ] || fail "This needs root. Run: sudo $0"
# A 32-bit Raspberry Pi OS can have a 64-bit kernel, so uname would mislead.
[ "$(getconf LONG_BIT)" = 64 ] || fail "This system is 32-bit. Numba and ONNX Runtime need the 64-bit Raspberry Pi OS."

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends alsa-utils ca-certificates libportaudio2 python3-venv
/usr/bin/python3 -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' ||
    fail "$(/usr/bin/python3 -V) is not 3.11 to 3.13. Use Raspberry Pi OS Bookworm or Trixie."

id anuran >/dev/null 2>&1 || useradd --system --user-group --home-dir "$state" --shell /usr/sbin/nologin anuran
usermod --append --groups audio anuran
install -d -o anuran -g anuran -m 750 "$state"
install -d -g anuran -m 750 "$(dirname "$settings")"
[ -e "$settings" ] || install -g anuran -m 640 "$source_dir/deploy/station.toml" "$settings"

# The new version is built beside the one in use.
if [ "$(readlink "$prefix/current")" = a ]; then new=b old=a; else new=a old=b; fi
/usr/bin/python3 -m venv --clear "$prefix/$new"
"$prefix/$new/bin/pip" install --quiet --constraint "$source_dir/deploy/constraints.txt" "$source_dir"

echo "Compiling the detector for this processor, which can take several minutes."
# As root, so that the kernels lie beside the code, where a station whose card has turned read-only still finds them.
cd /
"$prefix/$new/bin/station" bench --seconds 1 >/dev/null

for unit in anuran-station anuran-card; do
    install -D -m 644 "$source_dir/systemd/$unit.service" "/etc/systemd/system/$unit.service"
done
sync
ln -sfn "$new" "$prefix/current"
ln -sfn "$prefix/current/bin/station" /usr/local/bin/station
if command -v systemctl >/dev/null; then
    systemctl enable --quiet anuran-station anuran-card
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl restart anuran-station || fail "The station did not start. See why with: journalctl -u anuran-station"
fi
rm -rf "${prefix:?}/$old"

cat <<END
Installed. This card can be imaged and copied, and each copy given a folder from \`station fleet add\`.
Or set it up by hand:
    sudo nano $settings
    sudo systemctl stop anuran-station
    sudo -u anuran station doctor --config $settings
    sudo systemctl start anuran-station
END
