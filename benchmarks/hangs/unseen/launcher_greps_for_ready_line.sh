# hung: waits for a ready line in the log of a model server that crashed on start
patience=${PATIENCE:-3}

python - >server.log 2>&1 <<'PY' &
print("loading weights", flush=True)
open("weights/missing.bin", "rb")
print("server ready", flush=True)
PY

echo "waiting for the model server"
until grep -q "server ready" server.log; do  # stuck
    sleep "$patience"  # stuck
done  # stuck

for task in arithmetic summaries; do
    echo "evaluating $task"
done
