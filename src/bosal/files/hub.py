"""A repository on the Hugging Face hub: its files, and downloads that resume and are verified."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, hf_hub_url, try_to_load_from_cache
from huggingface_hub.file_download import http_get
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, paginate  # type: ignore[attr-defined]

from bosal.errors import BosalError, ModelNotFound

TIMEOUT_SECONDS = 30


class DownloadFailed(BosalError):
    code = "download_failed"


class Repository:
    """All of its files come from one commit."""

    def __init__(self, name: str) -> None:
        self.name = name
        with self._explaining_errors():
            api = HfApi()
            self.commit = api.model_info(name, timeout=TIMEOUT_SECONDS).sha
            # `list_repo_tree` takes no timeout, and would wait for ever on a connection that stalls.
            url = f"{api.endpoint}/api/models/{name}/tree/{self.commit}"
            tree = paginate(url, {"recursive": True}, build_hf_headers(), TIMEOUT_SECONDS)
            files = [RepoFile(**entry) for entry in tree if entry["type"] == "file"]  # type: ignore[no-untyped-call]
            self.files = {file.path: file for file in files}

    def cached_folder(self, names: list[str]) -> Path | None:
        """The folder of huggingface_hub's own cache, if another program has put all of these files there."""
        paths = [try_to_load_from_cache(self.name, name, revision=self.commit) for name in names]
        return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None

    def download(self, name: str, folder: Path) -> Path:
        """`hf_hub_download` discards a partial file when it fails, so this keeps its own, named by its content."""
        file = self.files[name]
        path = folder / Path(name).name
        if file.lfs and path.exists() and _is_intact(path, file):
            return path
        if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE and constants.ENDPOINT == "https://huggingface.co":
            raise DownloadFailed(
                f"{name} has {file.size / 1e9:,.1f} GB, more than the hub serves over plain HTTP. "
                f"Fetch it with `hf download {self.name} {name}`, and name the file that this gives."
            )
        partial = folder / f"{hashlib.sha256(file.blob_id.encode()).hexdigest()}.partial"
        with partial.open("ab") as out, self._explaining_errors():
            if out.tell() < file.size:
                url = hf_hub_url(self.name, name, revision=self.commit)
                headers = build_hf_headers(headers={"Accept-Encoding": "identity"})
                http_get(url, out, resume_size=out.tell(), headers=headers, displayed_filename=path.name)
        if not _is_intact(partial, file):
            partial.unlink()
            raise DownloadFailed(f"{name} of {self.name} arrived damaged and was discarded. Try again.")
        return partial.replace(path)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.GatedRepoError as error:
            raise DownloadFailed(
                f"{self.name} is gated. Accept its terms on the hub, then set HF_TOKEN or run `hf auth login`."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise ModelNotFound(
                f"{self.name} is neither a path here nor a repository on the hub. "
                "Check the spelling, or set HF_TOKEN if the repository is private."
            ) from error
        except errors.OfflineModeIsEnabled as error:
            raise DownloadFailed(f"{self.name} is not pulled yet. Unset HF_HUB_OFFLINE to download it.") from error
        except json.JSONDecodeError as error:
            raise DownloadFailed(
                f"The answer about {self.name} did not come from a hub. Check HF_ENDPOINT, and any proxy or login page."
            ) from error
        except httpx2.HTTPError as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            raise DownloadFailed(
                f"Cannot download {self.name}: {cause.rstrip('.')}. "
                "Check the name and the connection, and try again: a download resumes where it stopped."
            ) from error


def _is_intact(path: Path, file: RepoFile) -> bool:
    if path.stat().st_size != file.size:
        return False
    with path.open("rb") as stored:
        return file.lfs is None or hashlib.file_digest(stored, "sha256").hexdigest() == file.lfs.sha256
