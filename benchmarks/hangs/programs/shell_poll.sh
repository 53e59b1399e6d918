# hung: a shell polls for a file
# verdict: waiting
for n in 1 2 3 4 5; do echo step $n; done
until [ -f ready ]; do sleep 1; done
