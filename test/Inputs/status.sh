# status.sh STATUS COMMAND...: succeeds if the command exits with that status.
wanted=$1
shift
"$@" 2>&1
status=$?
[ "$status" = "$wanted" ] || { echo "exit status $status, not $wanted" >&2 && exit 1; }
