"""Puts the files outside docs/ on the site, so that the site and the repository share one text."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINKS = {
    "](docs/": "](",
    "](../examples/": "](examples/",
    "](../README.md": "](index.md",
    "](CHANGELOG.md": "](changelog.md",
    "](../CHANGELOG.md": "](changelog.md",
}


def on_files(files, config):
    others = ["LICENSE", *(f"examples/{path.name}" for path in ROOT.glob("examples/*.py"))]
    for source, name in (PAGES | {name: name for name in others}).items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, **_):
    for in_repository, on_site in LINKS.items():
        markdown = markdown.replace(in_repository, on_site)
    return markdown
