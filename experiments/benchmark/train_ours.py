"""Trains one workload through `pp.run`. Like the peers' scripts, it prints one line of JSON."""

import json
import sys

import purejaxppo as pp

if __name__ == "__main__":
    results = pp.run(**json.loads(sys.argv[1]))
    print(
        json.dumps(
            {
                "train_seconds": results.seconds["train"],
                "returns": results.summary.final_return.tolist(),
            }
        )
    )
