# The smallest useful spec: contrun up specs/hello.yaml -f
image: busybox
command: |
  echo "hello from run $CONTRUN_RUN, attempt $CONTRUN_ATTEMPT"
  for step in 1 2 3; do
    echo "step $step of 3"
    sleep 1
  done
  date > "$CONTRUN_WORK/result.txt"
  echo "wrote result.txt; contrun path prints its folder"
