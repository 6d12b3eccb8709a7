"""The examples that end each command's `--help`."""

EXAMPLES = {
    "demo": ["--workdir runs/demo"],
    "inspect": ["market1501", "crops --folders cameras"],
    "prepare": ["crops --folders cameras --out prepared/mall"],
    "config": ["adapt:small", "vitreid:base --config.target.rounds=10 --json"],
    "train": [
        "--source market1501 --target crops --target-folders cameras --workdir runs/mall",
        "--config calibrate --config.model.weights=runs/first --target crops --workdir runs/quick",
        "--config supervised --config.model.weights=runs/first --source labelled --workdir runs/tuned",
    ],
    "evaluate": [
        "runs/mall market1501",
        "runs/mall labelled --folders people --score-all --report scores.html",
    ],
    "embed": ["runs/mall crops --folders cameras --out crops.npz"],
    "search": [
        "runs/mall --gallery crops.npz --query lost.jpg --report matches.html",
        "site/model --gallery site --query lost.jpg",
    ],
    "group": ["runs/mall crops --folders cameras --out visitors"],
    "export": [
        "runs/mall --format onnx --out mall.onnx",
        "runs/mall --format onnx --for boxmot --precision int8 --out mall-boxmot.onnx",
    ],
    "track": ["door.mp4 hall.mp4 --out site", "runs/mall door.mp4 --detections door.txt --out tracks"],
    "keypoints": ["runs/pose crops --out joints.json --overlays drawn"],
    "translate": ["runs/pose market1501 --out styled"],
}
