"""Hung programs and their healthy look-alikes, run on a real engine: `python -m benchmarks.hangs`.

`programs/` holds those that the watchdog was developed against. `unseen/` holds those written without
reading its code, and is reported apart. To add a program, drop a file into either folder.

Its first line is a docstring (in a `.sh` file, a comment) that starts with one of these, and says in a few
words what the program does:

    deadlock:  nothing in it could ever wake it, so it should be ended within 1.5 times the patience
    hung:      any other hang, which should be ended or warned of
    healthy:   it exits with 0 if it is left alone, within 150 times the patience

Each line that would be right to blame ends in `# stuck`. A deadlock is timed from the last output.

A program runs as `python FILE`, in a container with Python 3's standard library, with only
`watchdog.patience` set. That is 3 seconds, and is in the variable PATIENCE. Many run at once, so a program
should mostly sleep. A file without such a first line is a helper, and is copied beside each program.

These comment lines are optional:

    # command: python job.py | tee log
    # ports: 6006
    # needs: tf               or torch: an image with TensorFlow 1.4, or with PyTorch
    # gpus: spinning idle     what the stand-in NVML says of each card: spinning, working or idle
    # hold: stop              or pause: done to it for a long while, once it prints "ready to be held"
    # verdict: stalled        for `hung`, the tier that must end it, or `warned` if none may
"""
