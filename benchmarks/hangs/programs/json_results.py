"""healthy: prints its settings as JSON, then only writes JSON files"""

import json
import time

from training import PATIENCE, train

print(json.dumps({"model": "small", "prompts": 22}, indent=2))
train()
for number in range(22):
    time.sleep(PATIENCE / 2)
    with open(f"answer{number}.json", "w") as file:
        json.dump({"prompt": number}, file, indent=2)
