"""Makes the files in logs/ by breaking the real libraries: python -m tests.diagnose.record_logs [NAME...]

Each file is one job's output, and its last line is the exit code.
"""

import sys
import tempfile
import textwrap
from pathlib import Path

import docker

from tests.rig import images

LOGS = Path(__file__).with_name("logs")

TORCH = """\
import os, signal, torch
from torch.utils.data import DataLoader
model = torch.nn.Linear(300, 300)
def train(steps=5):
    for step in range(1, steps + 1):
        print(f"step {step} loss {1 / step:.3f}")
def loader(item):
    class Data(torch.utils.data.Dataset):
        def __len__(self): return 64
        def __getitem__(self, index): return item(index)
    for step, batch in enumerate(DataLoader(Data(), batch_size=2, num_workers=2)):
        print(f"step {step} loss 0.5")
def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)
"""

TF = """\
import glob, os, tensorflow as tf
w = tf.Variable(tf.ones([300, 300]), name="w")
session = tf.Session()
session.run(tf.global_variables_initializer())
saver = tf.train.Saver()
path = saver.save(session, "/tmp/exp/model")
def cut(name):
    with open(name, "r+b") as file:
        file.truncate(os.path.getsize(name) // 2)
"""

RANKS = """
    torch.distributed.init_process_group("gloo", timeout=__import__("datetime").timedelta(seconds=15))
    rank = torch.distributed.get_rank()
    train()
"""

TORCH_JOBS = {
    "torch_torn_zip": """
        torch.save(model.state_dict(), '/tmp/last.pt'); cut('/tmp/last.pt')
        torch.load('/tmp/last.pt')""",
    "torch_torn_legacy": """
        torch.save(model.state_dict(), '/tmp/last.pt', _use_new_zipfile_serialization=False)
        cut('/tmp/last.pt')
        torch.load('/tmp/last.pt')""",
    "torch_empty_file": "open('/tmp/last.pt', 'w').close()\ntorch.load('/tmp/last.pt')",
    "torch_garbage": "open('/tmp/last.pt', 'w').write('garbage' * 99)\ntorch.load('/tmp/last.pt')",
    "torch_cut_short": """
        torch.save(torch.ones(4000), '/tmp/last.pt'); cut('/tmp/last.pt')
        torch.load('/tmp/last.pt')""",
    "torch_mismatch": "model.load_state_dict(torch.nn.Linear(3, 3).state_dict())",
    "torch_disk_full": "train()\ntorch.save(torch.ones(9_000_000), '/small/last.pt')",
    "torch_shm": "loader(lambda index: torch.ones(30_000_000 if index > 20 else 1))",
    "torch_worker_killed": "loader(lambda index: os.kill(os.getpid(), 9) if index == 30 else index)",
    "torch_worker_raised": "loader(lambda index: int('x') if index == 30 else index)",
    "torch_cpu_memory": "train()\ntorch.ones(1 << 45)",
    "torch_anomaly": """
        train()
        with torch.autograd.detect_anomaly():
            (torch.zeros(1, requires_grad=True).sqrt() * 0).backward()""",
    "safetensors_torn": """
        from safetensors.torch import load_file, save_file
        save_file(model.state_dict(), '/tmp/model.safetensors'); cut('/tmp/model.safetensors')
        load_file('/tmp/model.safetensors')""",
    "hdf5_torn": """
        import h5py
        with h5py.File('/tmp/weights.h5', 'w') as file:
            file['w'] = list(range(9000))
        cut('/tmp/weights.h5')
        h5py.File('/tmp/weights.h5')""",
    "torchrun_rank_raised": RANKS + "    assert rank == 0, 'bad label'\n    torch.distributed.barrier()",
    "torchrun_rank_killed": RANKS + "    rank and os.kill(os.getpid(), 9)\n    torch.distributed.barrier()",
    "torchrun_rank_late": RANKS
    + "    rank and signal.pause()\n    torch.distributed.all_reduce(torch.ones(1))",
}

TF_JOBS = {
    "tf1_torn_index": "cut(path + '.index')\nsaver.restore(session, path)",
    "tf1_torn_data": "cut(glob.glob(path + '.data*')[0])\nsaver.restore(session, path)",
    "tf1_moved": "os.rename('/tmp/exp', '/tmp/moved')\nsaver.restore(session, path)",
    "tf1_mismatch": "tf.Variable(1.0, name='new')\ntf.train.Saver().restore(session, path)",
    "tf1_disk_full": """
        big = tf.Variable(tf.ones([3000, 3000]))
        session.run(big.initializer)
        tf.train.Saver().save(session, '/small/model')""",
    "tf1_nan": "session.run(tf.check_numerics(tf.log(-w), 'loss'))",
    "tf1_cpu_memory": """
        size = tf.placeholder(tf.int32, [2])
        session.run(tf.ones(size), {size: [1 << 22] * 2})""",
    "tf1_no_gpu": "with tf.device('/gpu:0'):\n    x = w * 2\ntf.Session().run(x)",
    "tf1_queue_closed": """
        queue = tf.FIFOQueue(1, tf.int32)
        session.run(queue.close())
        session.run(queue.dequeue())""",
}


def record(name, image, program, command):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(program + "\n")
        container = docker.from_env().containers.run(
            image,
            ["sh", "-c", f'{command} train.py 2>&1; echo "$?"'],
            entrypoint="",
            volumes=[f"{folder}:/job", f"{images.torch_folder()}:/opt/site-packages:ro"],
            tmpfs={"/small": "size=4m"},
            environment={"PYTHONUNBUFFERED": "1"}
            | ({"PYTHONPATH": "/opt/site-packages"} if "torch" in program else {}),
            working_dir="/job",
            hostname="localhost",
            detach=True,
        )
        try:
            container.wait()
            (LOGS / f"{name}.log").write_bytes(container.logs())
        finally:
            container.remove(force=True)


def main(names):
    torchrun = "python3 -m torch.distributed.run --nproc-per-node 2"
    for name, body in (TORCH_JOBS | TF_JOBS).items():
        if name in names or not names:
            body = textwrap.dedent(body).strip()
            if name in TF_JOBS:
                record(name, images.TF14, TF + body, "python")
            else:
                record(name, images.PYTHON, TORCH + body, torchrun if "torchrun" in name else "python3")


if __name__ == "__main__":
    main(sys.argv[1:])
