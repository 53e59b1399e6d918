# deadlock: a shell pipeline without Python
for n in 1 2 3 4 5; do echo step $n; done
mkfifo ark; cat ark | sort
