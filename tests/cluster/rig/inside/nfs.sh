# The init of User-mode Linux: start an NFS server, run a command, and print $1 with the command's status.
# It mounts over /etc and /run, so it runs only as process 1 on hostfs, which no other kernel has.
if [ $$ != 1 ] || [ "$(stat --file-system --format=%t /)" != c0ffee ]; then
  echo "this runs only as the init of User-mode Linux" >&2
  exit 1
fi
last_line=$1
shift
tools=$TRAINLANE_RIG_NFS
mount -t proc proc /proc
mkdir /dev/shm
for folder in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/tmp /run/bin /run/exports /run/rpcbind /var/lib/nfs/v4recovery
ip link set lo up
ln -s /proc/self/fd /dev/fd
for number in 0:in 1:out 2:err; do ln -s fd/${number%:*} /dev/std${number#*:}; done

# An /etc of its own, with the tables of the RPC programs and the user that rpcbind becomes.
cp -a "$tools/etc" /run/etc
cp -a /etc/alternatives /etc/ld.so.cache /run/etc
printf '%s\n' root:x:0:0::/:/bin/sh _rpc:x:100:100::/:/bin/false > /run/etc/passwd
echo 127.0.0.1 localhost > /run/etc/hosts
mount --bind /run/etc /etc

for program in modprobe rpcbind exportfs rpc.mountd rpc.nfsd mount.nfs; do
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' \
    "$tools/lib/x86_64-linux-gnu:$tools/usr/lib/x86_64-linux-gnu" \
    "$(find "$tools/sbin" "$tools/usr/sbin" -name $program)" > /run/bin/$program
  chmod +x /run/bin/$program
done
export PATH=/run/bin:$PATH TMPDIR=/run/tmp HOME=/run/tmp
modprobe --dirname "$tools" --all nfsd nfsv3 nfsv4

touch /var/lib/nfs/etab /var/lib/nfs/rmtab
mount -t nfsd nfsd /proc/fs/nfsd
serve() {
  mkdir -p "$1"
  mount -t tmpfs tmpfs "$1"
  exportfs -i -o "rw,insecure,no_subtree_check,$2" "127.0.0.1:$1"
}
serve /run/exports fsid=0
serve /run/exports/open fsid=1,no_root_squash
serve /run/exports/squashed fsid=2,root_squash
# The mounts are one client to an NFS 4 server, which would not recall a delegation from one for another.
echo 0 > /proc/sys/fs/leases-enable
rpcbind
rpc.mountd
rpc.nfsd 8
echo Y > /proc/fs/nfsd/v4_end_grace

exec > /dev/tty1 2>&1 < /dev/null
stty -F /dev/tty1 raw
status=0
"$@" || status=$?
echo "$last_line $status"
# The kernel would panic if init ended. Meanwhile `wait` collects orphans.
while :; do sleep 60 & wait; done
