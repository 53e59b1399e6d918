# healthy: a compression pipeline waits silently for a slow export at its head
set -eu
patience=${PATIENCE:-3}

export_rows() {
    for part in 1 2 3 4 5 6; do
        sleep "$patience"
        seq "${part}000" "${part}999"
    done
}

echo "exporting the training table"
export_rows | sort -u | gzip >table.gz
echo "rows: $(gzip -dc table.gz | wc -l)"
for epoch in 1 2 3; do
    echo "epoch $epoch loss 0.$((8 - epoch))"
done
