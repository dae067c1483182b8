import os
import subprocess
import sys
from pathlib import Path

import pytest

from bosal.errors import InvalidModel, InvalidRequest, ModelNotFound
from bosal.files.gguf import open_gguf
from bosal.files.hub import DownloadFailed
from bosal.files.names import ALIASES, label_files, parse_hub_name
from bosal.files.store import find_pulled, list_models, pull, remove, resolve
from bosal.files.writing import CannotWrite
from tests.files.samples import llama_weights, sample_tensors, write_checkpoint, write_gguf
from tests.support.external import yardstick
from tests.support.hub import serve_hub


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BOSAL_HOME", str(tmp_path / "家 [é]"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "家 [é]"


@pytest.fixture
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    names = ["mmproj-Q4_K_M.gguf", "m-Q8_0.gguf", "m-q4_k_m.gguf", "m-Q2_K.gguf"]
    with serve_hub() as hub:
        hub.repositories["Ann/M-GGUF"] = {
            name: write_gguf(folder / name, sample_tensors(seed)).read_bytes() for seed, name in enumerate(names)
        }
        hub.repositories["Ann/M"] = contents(write_checkpoint(folder / "m", shards=2)) | {"onnx/model.onnx": b"x"}
        yield hub


def contents(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


def stored_files(home):
    return sorted(path.name for path in home.rglob("*") if path.is_file() and path.suffix != ".lock")


def test_a_gguf_path_is_used_in_place_and_never_deleted(tmp_path, home):
    path = write_gguf(tmp_path / "a:b.gguf")
    assert resolve("a:b.gguf") == resolve(path) == resolve(tmp_path) == path
    for name in (path, tmp_path):
        with pytest.raises(InvalidRequest, match="only its own copies"):
            remove(name)
    assert path.exists()
    assert not home.exists()


@pytest.mark.parametrize(("name", "file"), [("Ann/M-GGUF", "m-q4_k_m.gguf"), ("hf.co/Ann/M-GGUF:q8_0", "m-Q8_0.gguf")])
def test_only_the_chosen_quantization_is_downloaded_once(hub, name, file):
    assert resolve(name).read_bytes() == hub.repositories["Ann/M-GGUF"][file]
    assert resolve(name) == pull(name) == resolve(name.lower(), download=False)
    assert hub.downloads == [(file, 0)]


def test_files_are_labelled_by_quantization():
    expected = {
        "Q4_K_M": "Qwen3-30B-A3B-Q4_K_M.gguf",
        "OTHER-QWEN3-30B-A3B-Q4_K_M": "other-Qwen3-30B-A3B-Q4_K_M.gguf",
        "UD-Q4_K_XL": "UD-Q4_K_XL/m-UD-Q4_K_XL-00001-of-00002.gguf",
        "IQ4_XS": "m.IQ4_XS.gguf",
        "F16": "m-fp16.gguf",
        "BF16": "m_bf16.gguf",
        "MXFP4": "gpt-oss-20b-mxfp4.gguf",
        "MODEL": "model.gguf",
    }
    others = ["UD-Q4_K_XL/m-UD-Q4_K_XL-00002-of-00002.gguf", "mmproj-F16.gguf", "mtp-m.gguf", "README.md"]
    assert label_files([*others, *expected.values()]) == expected


def test_aliases_name_repositories_and_take_a_quantization():
    assert parse_hub_name("SmolLM2") == ("HuggingFaceTB/SmolLM2-360M-Instruct", None)
    assert parse_hub_name("qwen3") == ("Qwen/Qwen3-4B-GGUF", "Q4_K_M")
    assert parse_hub_name("qwen3:q8_0") == ("Qwen/Qwen3-4B-GGUF", "Q8_0")
    assert all(parse_hub_name(alias) == parse_hub_name(target) is not None for alias, target in ALIASES.items())


def test_an_unrelated_folder_does_not_hide_an_alias(hub, tmp_path):
    hub.repositories["Qwen/Qwen3-4B-GGUF"] = hub.repositories["Ann/M-GGUF"]
    (tmp_path / "qwen3").mkdir()
    assert resolve("qwen3").name == "m-q4_k_m.gguf"
    own = write_gguf(tmp_path / "qwen3" / "own.gguf")
    assert resolve("qwen3") == own


def test_a_pulled_model_resolves_without_heavy_imports(hub):
    path = pull("Ann/M")
    hub.repositories.clear()
    script = """import sys; from bosal.files.store import resolve
print(resolve('Ann/M').name, {'huggingface_hub', 'gguf', 'safetensors', 'filelock'} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [path.name, "set()"]


def test_all_parts_are_downloaded(hub, tmp_path):
    (tmp_path / "parts").mkdir()
    write_gguf(tmp_path / "parts" / "m-Q6_K.gguf", split_max_tensors=2)
    hub.repositories["Ann/Big"] = files = contents(tmp_path / "parts", "Q6_K/")
    assert list(open_gguf(pull("Ann/Big")).tensors) == list(sample_tensors())
    assert [(model.name, model.size) for model in list_models()] == [("Ann/Big:Q6_K", sum(map(len, files.values())))]
    hub.repositories["Ann/Part"] = {min(files): files[min(files)]}
    with pytest.raises(InvalidModel, match="lacks Q6_K/m-Q6_K-00002-of-00002"):
        pull("Ann/Part")


def test_a_broken_download_resumes_in_a_later_call(hub, home):
    hub.bytes_left = 1024
    with pytest.raises(DownloadFailed, match="resumes"):
        pull("Ann/M-GGUF")
    assert list_models() == []
    hub.bytes_left, hub.downloads = None, []
    assert pull("Ann/M-GGUF").read_bytes() == hub.repositories["Ann/M-GGUF"]["m-q4_k_m.gguf"]
    assert hub.downloads == [("m-q4_k_m.gguf", 1024)]
    assert stored_files(home) == ["m-q4_k_m.gguf", "model.json"]


def test_a_file_that_changes_on_the_hub_is_not_spliced(hub):
    files, hub.bytes_left = hub.repositories["Ann/M-GGUF"], 1024
    with pytest.raises(DownloadFailed):
        pull("Ann/M-GGUF")
    files["m-q4_k_m.gguf"], hub.bytes_left = files["m-Q2_K.gguf"], None
    assert pull("Ann/M-GGUF").read_bytes() == files["m-Q2_K.gguf"]


def test_an_unfinished_download_can_be_removed(hub, home):
    hub.bytes_left = 1024
    with pytest.raises(DownloadFailed):
        pull("Ann/M-GGUF")
    assert (remove("Ann/M-GGUF"), stored_files(home)) == (1024, [])


def test_wrong_bytes_are_not_kept(hub, home):
    hub.corrupt = True
    with pytest.raises(DownloadFailed, match="arrived damaged"):
        pull("Ann/M-GGUF")
    hub.corrupt, hub.repositories["Ann/Page"] = False, {"m.gguf": b"<html>"}
    with pytest.raises(InvalidModel, match="HTML page"):
        pull("Ann/Page")
    assert stored_files(home) == []


def test_pull_repairs_a_damaged_copy(hub):
    path = pull("Ann/M-GGUF:Q2_K")
    os.truncate(path, 500)
    assert pull("Ann/M-GGUF").read_bytes() == hub.repositories["Ann/M-GGUF"]["m-Q2_K.gguf"]
    path.with_name("model.json").write_text("{")
    assert list_models() == []
    assert resolve("Ann/M-GGUF:Q2_K") == path


@pytest.mark.parametrize(("tag", "type"), [("", "Q8_0"), (":f16", "F16"), (":Q4_0", "Q4_0")])
def test_a_repository_of_safetensors_is_converted_and_leaves_one_copy(hub, home, tag, type):
    stages = []
    assert open_gguf(resolve(f"Ann/M{tag}", progress=stages.append)).tensors["blk.0.attn_q.weight"].type == type
    assert stored_files(home) == [f"M-{type}.gguf", "model.json"]
    assert [stage.split()[0] for stage in stages] == ["Downloading", "Converting"]


def test_an_unknown_family_is_refused_before_its_weights_are_downloaded(hub, home):
    hub.repositories["Ann/M"]["config.json"] = b'{"model_type": "bert"}'
    with pytest.raises(InvalidModel, match="'bert'"):
        pull("Ann/M")
    assert not any(name.endswith(".safetensors") for name, _ in hub.downloads)
    assert stored_files(home) == []


def test_two_processes_share_one_download_and_conversion(hub, home):
    script = "from bosal.files.store import resolve; print(resolve('Ann/M').name)"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == ["M-Q8_0.gguf\n"] * 2
    assert len(hub.downloads) == len(set(hub.downloads))
    assert stored_files(home) == ["M-Q8_0.gguf", "model.json"]


def test_a_folder_is_converted_once_until_it_changes(tmp_path, home):
    folder, stages = write_checkpoint(tmp_path / "tuned"), []
    first = resolve("tuned", progress=stages.append).read_bytes()
    assert resolve(folder, progress=stages.append).read_bytes() == first
    assert len(stages) == 1
    before = contents(write_checkpoint(folder, llama_weights(seed=1)))
    assert resolve("tuned").read_bytes() != first
    assert stored_files(home) == ["model.json", "tuned-Q8_0.gguf"]
    assert remove(list_models()[0].name) > len(first)
    assert (stored_files(home), contents(folder)) == ([], before)


def test_remove_frees_one_quantization_and_never_guesses(hub, home):
    pull("Ann/M-GGUF:Q8_0")
    pull("Ann/M-GGUF:Q2_K")
    with pytest.raises(ModelNotFound, match="Q2_K, Q8_0"):
        remove("Ann/M-GGUF")
    remove("Ann/M-GGUF:Q8_0")
    assert [model.name for model in list_models()] == ["Ann/M-GGUF:Q2_K"]
    with pytest.raises(ModelNotFound, match="Did you mean Ann/M-GGUF:Q2_K"):
        remove("Ann/M-GUF")
    remove("Ann/M-GGUF")
    assert stored_files(home) == []


def test_a_client_can_name_only_pulled_models(hub, tmp_path):
    path, converted = pull("Ann/M-GGUF"), resolve(write_checkpoint(tmp_path / "own" / "model"))
    assert find_pulled("ann/m-gguf").path == find_pulled("Ann/M-GGUF:Q4_K_M").path == path
    hub.downloads.clear()
    for name in ["Ann/M", "Ann/M-GGUF:Q8_0", "own/model", str(tmp_path / "own/model"), str(converted), "../..", "\0"]:
        with pytest.raises(ModelNotFound, match="is not pulled"):
            find_pulled(name)
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smolm2", "Did you mean smollm2"),
        ("models/lama.gguf", "does not exist. Did you mean llama.gguf"),
        (Path("Ann/M"), "does not exist"),
        ("Ann/Absent", "neither a path here nor a repository"),
        ("Ann/a..b", "neither a path here nor a repository"),
        ("Ann/M-GGUF:Q5_0", "has no Q5_0.*: Q2_K, Q4_K_M, Q8_0"),
        ("Ann/M:Q4_K_M", "F16, Q4_0, Q8_0"),
        ("Ann/Empty", "holds no GGUF"),
        ("models", "several models.*LLAMA, Q8_0"),
        (".", "no GGUF or safetensors"),
        ("", "not a model"),
        pytest.param("x" * 5000, "does not exist", id="long"),
        ("~nobody-of-this-name/m.gguf", "does not exist"),
    ],
)
def test_a_wrong_name_gets_help(hub, tmp_path, name, message):
    hub.repositories["Ann/Empty"] = {"README.md": b"#"}
    (tmp_path / "models").mkdir()
    for file in ("llama.gguf", "other-Q8_0.gguf"):
        write_gguf(tmp_path / "models" / file)
    with pytest.raises(ModelNotFound, match=message):
        resolve(name)


def test_gated_offline_and_unwritable_are_explained(hub, home, monkeypatch):
    hub.gated.add("Ann/M-GGUF")
    with pytest.raises(DownloadFailed, match=r"gated.*HF_TOKEN"):
        pull("Ann/M-GGUF")
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(DownloadFailed, match="HF_HUB_OFFLINE"):
            pull("Ann/M")
    monkeypatch.setenv("BOSAL_HOME", str(write_gguf(home / "file")))
    with pytest.raises(CannotWrite, match="writable"):
        pull("Ann/M")


def test_a_login_page_in_place_of_the_hub_is_explained(hub, monkeypatch):
    monkeypatch.setattr("tests.support.hub.Handler.do_GET", lambda self: self.reply(200, b"<html>Log in</html>"))
    with pytest.raises(DownloadFailed, match="did not come from a hub"):
        pull("Ann/M-GGUF")


@pytest.mark.external
def test_the_real_smollm2_downloads_and_equals_llama_cpps_quantization(tmp_path, monkeypatch):
    theirs = open_gguf(yardstick("smol135-q8_0"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    ours = open_gguf(pull("smollm2-135m"))
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, tensor in ours.tensors.items():
        # The yardstick passes through F16, which rounds the smallest of the BF16 weights.
        assert (tensor.data == theirs.tensors[name].data).mean() > 0.999
    for key in ("ggml.tokens", "ggml.merges", "ggml.pre", "ggml.eos_token_id", "ggml.add_bos_token", "chat_template"):
        assert ours.metadata[f"tokenizer.{key}"] == theirs.metadata[f"tokenizer.{key}"]
