"""A private Ollama server on loopback, with a real small model. The first use downloads 3.4 GB, and keeps 1 GB."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download
from platformdirs import user_cache_path

MODEL_REPOSITORY, MODEL_NAME = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "smollm2"
CACHE_DIRECTORY = user_cache_path("cockpit-test-model")
CHAT_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


def find_or_install_ollama():
    """Return the path of `ollama` on PATH, or else of conda-forge's build, which is installed beside the weights."""
    if executable := shutil.which("ollama"):
        return executable
    prefix = CACHE_DIRECTORY / "ollama"
    if not prefix.exists():
        if not shutil.which("micromamba"):
            sys.exit("Ollama is missing. Install it, or install micromamba, which will fetch it.")
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "ollama=*=cpu*"], check=True)
    return prefix / "bin" / "ollama"


def fix_converted_weights():
    """Delete the two full-size copies from Ollama's conversion, and replace its pre-tokenizer, which corrupts code."""
    models_directory = CACHE_DIRECTORY / ".ollama" / "models"
    manifest_text = "".join(path.read_text() for path in (models_directory / "manifests").rglob("*") if path.is_file())
    for blob_path in (models_directory / "blobs").iterdir():
        if blob_path.name.replace("-", ":") not in manifest_text:
            blob_path.unlink()
        elif blob_path.stat().st_size > 1 << 29:
            with blob_path.open("r+b") as file:
                file.seek(file.read(1 << 23).index(b"tokenizer.ggml.pre") + 30)  # past the key, its type and its length
                if file.peek(7)[:7] == b"default":
                    file.write(b"smollm\0")


@contextmanager
def serve_model(thread_count=None):
    """Start the server, and yield the settings of a `model` worker that uses it."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    executable = find_or_install_ollama()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    env = {"HOME": str(CACHE_DIRECTORY), "PATH": os.defpath, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    if thread_count:
        env["GOMAXPROCS"] = str(thread_count)

    def run_ollama(*arguments, check=True):
        result = subprocess.run([executable, *arguments], env=env, capture_output=True, text=True)
        if check and result.returncode:
            sys.exit(f"ollama {arguments[0]} failed: {result.stderr[-1000:]}")
        return result.returncode == 0

    log_path = CACHE_DIRECTORY / "server.log"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen([executable, "serve"], env=env, stdout=log_file, stderr=log_file) as server,
    ):
        try:
            while not run_ollama("list", check=False):
                if server.poll() is not None:
                    sys.exit(f"Ollama exited with code {server.returncode}. Its output is in {log_path}.")
                time.sleep(0.2)
            with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as download_directory:
                modelfile_path = Path(download_directory, "Modelfile")
                if not run_ollama("show", "weights", check=False):
                    print(f"Downloading and converting {MODEL_REPOSITORY} into {CACHE_DIRECTORY}", file=sys.stderr)
                    file_patterns = ["*.json", "model.safetensors"]
                    snapshot_download(MODEL_REPOSITORY, allow_patterns=file_patterns, local_dir=download_directory)
                    modelfile_path.write_text(f'FROM .\nTEMPLATE """{CHAT_TEMPLATE}"""\nPARAMETER stop <|im_end|>\n')
                    run_ollama("create", "weights", "--file", modelfile_path, "--quantize", "q4_K_M")
                    fix_converted_weights()
                parameters = {"temperature": 0.2, "seed": 1, "repeat_penalty": 1, "num_thread": thread_count or 0}
                parameter_lines = "".join(f"PARAMETER {name} {value}\n" for name, value in parameters.items())
                modelfile_path.write_text(f"FROM weights\n{parameter_lines}")
                run_ollama("create", MODEL_NAME, "--file", modelfile_path)
            yield {
                "agent": "model",
                "model": f"ollama_chat/{MODEL_NAME}",
                "api_base": f"http://{address}",
                "context_window": 8192,
            }
        finally:
            server.terminate()
