# deadlock: the corpus is streamed once through a named pipe but read in every epoch
set -eu
work=$(mktemp -d ./corpus.XXXXXX)
mkfifo "$work/stream"

seq 1 500 >"$work/stream" &

for epoch in 1 2 3; do
    count=0
    while read -r _; do  # stuck
        count=$((count + 1))
    done <"$work/stream"  # stuck
    sleep "${PATIENCE:-3}"
    echo "epoch $epoch examples $count loss 0.$((9 - epoch))"
done
rm -r "$work"
