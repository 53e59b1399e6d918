# A reinforcement learner whose simulator leaks, under a memory limit. contrun sees the limit coming and
# restarts the job just after a save; should the kernel be first, the job resumes from its last one.
image: python:3.12-slim
code: rl-leak
command: python train.py
env:
  EPISODES: 1500
  LEAK_KB: 384  # for each episode
resources:
  memory: 256MB
watchdog:
  progress: 'episode (\d+)'
checkpoint:
  every: 1m
  paths: [agent]
resume:
  recycle: true
