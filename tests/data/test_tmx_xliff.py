"""Translation memories in TMX and XLIFF."""

import gzip
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.translation.parallel import ParallelText

PAIRS = [("Click Save & go", "保存をクリック"), ("One two", "一二")]


def tmx(units, prolog=""):
    variants = (
        "".join(f'<tuv xml:lang="{tag}">\n<seg>{text}</seg></tuv>' for tag, text in unit.items())
        for unit in units
    )
    body = "".join(f"<tu><note>a</note>{one}</tu>\n" for one in variants)
    return f'{prolog}<tmx version="1.4"><header/><body>{body}</body></tmx>'


UNITS = [
    {
        "EN-us": "Click <bpt>&lt;b></bpt><hi>Save</hi><ept>&lt;/b></ept>\n &amp; <!-- a -->go",
        "ja_JP": "保存をクリック",
        "de": "Los",
    },
    {"en": "Alone", "de": "Allein"},
    {"jpn": "一二", "en": "One<ph>&lt;br/></ph>two"},
]
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en-US" target-language="ja"><body><group>
<trans-unit><source>Click <g id="1">Save</g> &amp; go</source><target>保存をクリック</target>
<alt-trans><source>Other</source><target>他</target></alt-trans></trans-unit></group>
<trans-unit><source>Copy</source><target state="needs-translation">Copy</target></trans-unit>
<trans-unit><source>One<x id="1"/>two</source><target>一二</target></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="ja" trgLang="en"><file>
<unit><segment><source>保存をクリック</source>
<target>Click <pc>Save</pc> &amp; go</target></segment>
<ignorable><source> </source></ignorable>
<segment state="initial"><source>未訳</source><target>未訳</target></segment>
<segment><source>一二</source><target>One two</target></segment></unit></file></xliff>"""


def pairs(path, languages=("en", "ja")):
    return list(ParallelText.find(path, languages, "utf-8"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tmx", tmx(UNITS, '<!DOCTYPE tmx SYSTEM "tmx14.dtd">')),
        ("a.xml", tmx(UNITS).replace("xml:lang", "lang")),
        ("a", tmx(UNITS)),
        ("a.xlf", XLIFF_1),
        ("a.xlf", XLIFF_1.replace(' target-language="ja"', "")),
        ("a.XLIFF", XLIFF_2),
    ],
    ids=range(6),
)
def test_a_memory_gives_its_pairs(save, name, content):
    assert pairs(save(name, content)) == PAIRS


@pytest.mark.parametrize("encoding", ["utf-16", "Shift_JIS", "GB18030"])
def test_the_declared_encoding_is_followed(tmp_path, encoding):
    content = tmx(UNITS, f'<?xml version="1.0" encoding="{encoding}"?>').encode(encoding)
    (tmp_path / "a.tmx.gz").write_bytes(gzip.compress(content))
    assert pairs(tmp_path / "a.tmx.gz") == PAIRS


def test_sdlxliff_gives_segments_without_deleted_text_or_rejected_ones(save):
    def marked(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{mid}">{text}</mrk>' for mid, text in texts)

    changed = 'The <mrk mtype="x-sdl-deleted">lease</mrk><mrk mtype="x-sdl-added">rent</mrk>'
    sources = marked((1, "Die Miete"), (2, "Offen"), ("3_x0020_a", "Falsch"), (4, "Gut"))
    targets = marked((4, "Good"), (1, changed), (2, ""), ("3_x0020_a", "Right"))
    content = f"""<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl">
    <file source-language="de-DE" target-language="en-US"><body><trans-unit><source>Alles</source>
    <seg-source><g id="1">{sources}</g></seg-source><target><g id="1">{targets}</g></target>
    <sdl:seg-defs><sdl:seg id="1" conf="Translated"/><sdl:seg id="3 a" conf="RejectedTranslation"/>
    </sdl:seg-defs></trans-unit></body></file></xliff>"""
    found = pairs(save("a.sdlxliff", content), ("de", "en"))
    assert found == [("Die Miete", "The rent"), ("Gut", "Good")]


def test_regions_are_told_apart_or_asked_for(save):
    path = save("a.tmx", tmx([{"en-US": "color", "en-GB": "colour", "de": "Farbe"}]))
    assert pairs(path, ("en-us", "en_GB")) == [("color", "colour")]
    with pytest.raises(UserError, match="line 1 has en-US and en-GB. Choose one with --tgt_lang"):
        pairs(path, ("de", "en"))
    with pytest.raises(UserError, match="Its languages are de, en-GB, en-US"):
        pairs(path, ("de", "fr"))


@pytest.mark.parametrize("kind", ["file", "bomb", "dtd", "cut"])
def test_entities_from_outside_bombs_and_broken_files_are_refused(save, kind):
    secret, dtd = save("secret", "secret"), save("a.dtd", '<!ENTITY e9 "secret">')
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    prolog = {
        "file": f'<!DOCTYPE tmx [<!ENTITY e9 SYSTEM "{secret}">]>',
        "bomb": f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{levels}]>',
        "dtd": f'<!DOCTYPE tmx SYSTEM "{dtd}">',
    }
    content = tmx([{"en": "a &e9;", "ja": "b"}], prolog[kind]) if kind in prolog else XLIFF_1[:-9]
    with pytest.raises(UserError, match="cannot be read as XML"):
        pairs(save("a.tmx", content))


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.text('a<&>"é😀]', min_size=1)] * 2), min_size=1, max_size=4))
def test_any_pairs_survive_tmx(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / "any.tmx"
    path.write_text(tmx({"en": escape(a), "ja": escape(b)} for a, b in written), "utf-8")
    assert pairs(path) == written
