#!/bin/sh
# Sets up the fleet's broker on Debian or Ubuntu, from the files beside this one. Run it as root, and again after
# each `station fleet add`. A file that it replaces is kept, with ~ after its name.
set -eu
cd "$(dirname "$0")"

[ "$(id -u)" = 0 ] || { echo "install.sh: This needs root. Run: sudo sh $0" >&2; exit 1; }
if ! id mosquitto >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq mosquitto
fi
id anuran-centre >/dev/null 2>&1 || useradd --system --user-group --shell /usr/sbin/nologin anuran-centre

put() { install -D --compare --backup=simple "$@"; }
put -m 644 anuran.conf /etc/mosquitto/conf.d/anuran.conf
for name in anuran.acl anuran.passwords; do put -o mosquitto -g mosquitto -m 600 $name /etc/mosquitto/$name; done
for name in broker.crt broker.key; do put -o mosquitto -g mosquitto -m 600 $name /etc/mosquitto/certs/$name; done
for name in centre.password ca.crt; do put -g anuran-centre -m 640 $name /etc/anuran-centre/$name; done
put -m 644 centre.options /etc/anuran-centre/broker-options

if [ -d /run/systemd/system ]; then
    systemctl restart mosquitto
    systemctl try-restart anuran-centre 2>/dev/null || true
fi
echo "The broker is set up. The centre's options for it are in /etc/anuran-centre/broker-options."
