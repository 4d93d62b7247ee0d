"""An MkDocs hook. The site is laid out as the repository is, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = ("*.md", "docs/*.*", "examples/*.py", "benchmarks/*.py", "configs/**/*.yaml", "results/**/*.*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    names = {path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in ROOT.glob(pattern)}
    ours = [File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in sorted(names)]
    return Files([*ours, *of_theme])
