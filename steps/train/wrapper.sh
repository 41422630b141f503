# Runs the job's command, $1. wrapper.py puts in front of this the portable environment, _tl_log (the log's path
# without its suffix), _tl_gap (the line that marks lost lines) and _tl_shared (other uids use the job's folder).
# It also defines _tl_before, which runs ahead of the command.
# AttemptDir reads the files that it leaves. It must work on bash 3.2.
# The job may have a PATH of its own that lacks our tools.
_tl_path=$PATH PATH=$PATH:/usr/local/bin:/usr/bin:/bin
[ -z "$_tl_shared" ] || umask 000
# Opens each of _tl_mounts from the root down, so that an NFS client forgets which names it had found there.
_tl_open() { [[ $1 != /?*/* ]] || _tl_open "${1%/*}"; true <"$1"; }
for _tl_dir in "${_tl_mounts[@]}"; do _tl_open "$_tl_dir"; done 2>/dev/null
_tl_note() { echo "$2" 2>/dev/null >"$_tl_log.$1"; }
_tl_stop() { _tl_stopped=1; _tl_note exit 143; [ -z "$_tl_pid" ] || kill -TERM -- "-$_tl_pid" 2>/dev/null; }
_tl_drain() { for ((_tl_n = $1; _tl_n; _tl_n--)); do kill -0 "$_tl_tee" 2>/dev/null && sleep 0.05 || break; done; }
_tl_pid= _tl_stopped=
trap _tl_stop TERM INT
if [ -e "$_tl_log.log" ]; then _tl_note again; else _tl_note whole; fi
# Appends its input to the log. While the volume refuses that, lines are dropped, so the job never waits.
_tl_append() {
  _tl_mark=whole
  until cat >>"$_tl_log.log"; do
    mv "$_tl_log.$_tl_mark" "$_tl_log.cut" || _tl_note cut
    while IFS= read -r -n 65536 _tl_line || return; do
      printf '\n%s\n%s\n' "$_tl_gap" "$_tl_line" >>"$_tl_log.log" && break
    done
    _tl_mark=gap
    mv "$_tl_log.cut" "$_tl_log.gap" || _tl_note gap
  done
} >/dev/null 2>&1
# tee outlives a SIGTERM, to keep the last lines. The container's own log gets them all, even on a full volume.
exec 3> >(trap '' TERM INT; { tee /dev/fd/5 5>&1 >&6 | _tl_append; } 6>&1)
_tl_tee=$!
# The probe's sampler ends when descriptor 4 closes, so also when we are killed. probe.py sets _tl_probe (its
# folder) and, locally, _tl_python. A Python older than 3.8 fails here in silence, and the job runs without it.
_tl_sampler= _tl_scratch=
if [ -n "$_tl_probe" ] && [ -r "$_tl_probe/settings.json" ] &&
  _tl_python=${_tl_python:-$(PATH=$_tl_path; command -v python3 || command -v python)} &&
  _tl_scratch=$(exec 2>/dev/null; mktemp -d /tmp/trainlane-probe.XXXXXX || mktemp -d /dev/shm/trainlane-probe.XXXXXX); then
  _tl_main='import sys; assert sys.version_info >= (3, 8); sys.path.append(sys.argv[1])
from _trainlane_probe import sampler; sampler.main(*sys.argv[2:])'
  exec 4> >(trap '' TERM INT; exec >/dev/null 2>&1 3>&-
    PATH=$_tl_path exec "$_tl_python" -I -S -B -c "$_tl_main" "$_tl_probe/code" "$_tl_log" "$_tl_scratch" $$)
  _tl_sampler=$!
  export TRAINLANE_PROBE_DIR="$_tl_scratch"
  [[ $_tl_probe == *:* ]] || export PYTHONPATH="$_tl_probe/code${PYTHONPATH:+:$PYTHONPATH}"
fi
# A process group of its own, so that a signal reaches the whole command and not only its shell.
set -m
{ _tl_before; PATH=$_tl_path exec "$BASH" -e -o pipefail -c "$1" bash; } </dev/null >&3 2>&3 3>&- 4>&- &
_tl_pid=$!
set +m
exec 3>&-
if [ -n "$_tl_stopped" ]; then _tl_stop; else wait "$_tl_pid" 2>/dev/null; fi
_tl_status=$?
if [ -n "$_tl_stopped" ]; then
  # A command that saves a checkpoint and exits 0 has still not finished. The grace period bounds this wait.
  _tl_status=143
  while kill -0 -- "-$_tl_pid" || kill -0 "$_tl_tee"; do sleep 0.1; done 2>/dev/null
else
  trap '' TERM INT
  _tl_note exit "$_tl_status"
fi
# Let tee drain, but do not wait for ever on a background child that holds the pipe.
_tl_drain 10
kill -TERM -- "-$_tl_pid" 2>/dev/null
# In a container our exit kills tee, and a busy kubelet or NAS may be slow to take its last lines.
if [ -n "$_tl_shared" ]; then _tl_drain 600; else _tl_drain 40; fi
if [ -n "$_tl_sampler" ]; then
  exec 4>&-
  for ((_tl_n = 200; _tl_n; _tl_n--)); do kill -0 "$_tl_sampler" && sleep 0.02 || break; done
  [ "$_tl_n" != 0 ] || kill -KILL "$_tl_sampler"
  [ ! -e "$_tl_scratch" ] || rm -rf "$_tl_scratch"
fi 2>/dev/null
# Some libraries write with mode 600 whatever the umask. find spares a NAS the writes that change nothing.
if [ -n "$_tl_shared" ]; then
  find "${_tl_log%/*/*}" \( -type d ! -perm -777 -o -type f ! -perm -666 \) -exec chmod a+rwX {} + ||
    command -v find >/dev/null || chmod -R a+rwX "${_tl_log%/*/*}"
fi 2>/dev/null
exit "$_tl_status"
