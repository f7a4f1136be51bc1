"""Each kind of file is read, or refused with the cause."""

import io
import pickle
import struct
import zlib

import openpyxl
import pillow_heif
import pytest
from django.core.files.base import ContentFile
from django.utils import translation
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from PIL import ExifTags, Image

from agentenkit.files import Unreadable, reading, to_text
from tests.support.files import PNG, docx, pdf, picture, zipped


def seen(data):
    return Image.open(io.BytesIO(reading.prepare(data, "a").data))


def test_a_workbook_keeps_its_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Müller", 12.5])
    book.create_sheet("Costs").append(["007"])
    book.save(file := ContentFile(b"", name="wrong.txt"))
    text = to_text(file)
    assert all(part in text for part in ["| Müller | 12.5 |", "## Costs", "| 007 |"])


def test_a_single_sheet_keeps_its_name_and_a_gap_costs_one_row():
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"], book.active["B5000"] = "Q3 & Q4", "a", "b"
    book.create_sheet("Hidden", 0).sheet_state = "hidden"
    book.save(file := io.BytesIO())
    text = to_text(file.getvalue())
    assert text.startswith("## Q3 & Q4\n\n|")
    assert text.endswith("|  |  |\n|  | b |\n")
    assert len(text) < 100


def test_a_pdf_form_keeps_what_was_filled_in():
    field = "<</Type/Annot/Subtype/Widget/FT/Tx/T(city)/V(Bonn)/F 4/Rect[20 20 200 50]/DA(/Helv 12 Tf 0 g)>>"
    form = pdf("City").replace(b"/Contents", b"/Annots[9 0 R]/Contents")
    form = form.replace(b"/Pages 2", b"/AcroForm<</Fields[9 0 R]>>/Pages 2")
    assert to_text(form.replace(b"trailer", f"9 0 obj\n{field}\nendobj\ntrailer".encode())).endswith("City\nBonn")


def test_a_pdf_keeps_its_pages_and_marks_a_scanned_one():
    assert to_text(pdf("One", "")) == "## Page 1\n\nOne\n\n## Page 2\n\n[No text. It may be a scan.]"


@pytest.mark.parametrize(
    ("text", "encoding", "language"),
    [
        ("Café crème;3,50 €", "cp1252", "en"),
        ("Name;Town\nZoë;Bonn", "utf-16-le", "en"),
        ("a,b\n" * 60_000 + "é", "utf-8", "en"),
        ("Имя;Город\nИван;Москва", "cp1251", "ru"),
        ("名前,都市\n田中,東京都です", "cp932", "ja"),
        ("姓名,城市\n张三,北京市", "gb18030", "zh-hans"),
        ("\x1b[31mFAILED\x1b[0m\r\n\x1a", "ascii", "en"),
        ("Imię;Miasto\nŁukasz;Łódź", "cp1250", "pl"),
    ],
    ids=["western", "no-mark", "late-accent", "cyrillic", "japanese", "chinese", "coloured-log", "polish"],
)
def test_text_is_decoded(text, encoding, language):
    with translation.override(language):
        assert to_text(text.encode(encoding)) == text


@pytest.mark.parametrize("word", ["£5", "§ 5", "±5%", "é", "Größe5", "“Hi”", "Æ Ø Å"])
def test_a_few_western_characters_are_not_taken_for_another_script(word):
    for text in (word, "A-100,5,3.50\r\n" * 40 + word):
        assert to_text(text.encode("cp1252")) == text


def test_the_code_page_of_the_sites_language_is_considered_too(settings):
    settings.LANGUAGE_CODE, text = "pl", "Imię;Miasto\nŁukasz;Łódź"
    with translation.override("en"):
        assert to_text(text.encode("cp1250")) == text


def pixel_bomb():
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


LOCK = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<{'0' * 64}>/U<{'0' * 64}>>>"
REFUSED = {
    "empty": lambda: b"\xef\xbb\xbf",
    "kind": lambda: zipped({"a": "b"}),
    "encoding": lambda: "名前、都市".encode("cp932"),
    "no_text": lambda: pdf(""),
    "encrypted": lambda: pdf("Secret", trailer=LOCK),
    "damaged document": lambda: docx("Cut")[:300],
    "damaged photo": lambda: picture("JPEG", (500, 500))[:1000],
    "unpacked document": lambda: docx("a" * 1000, 11_000),
    "unpacked image": pixel_bomb,
    "pages": lambda: picture("TIFF", save_all=True, append_images=[Image.new("RGB", (1, 1))]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(case):
    with pytest.raises(Unreadable, match=r"“a\.bin”") as raised:
        to_text(ContentFile(REFUSED[case](), name="a.bin"))
    assert pickle.loads(pickle.dumps(raised.value)).problem == case.split()[0]


def test_a_parser_that_hangs_is_killed(configure, monkeypatch, tmp_path):
    (tmp_path / "anydoc.py").write_text("while True: pass")
    monkeypatch.syspath_prepend(tmp_path)
    configure(MAX_FILE_SECONDS=0.3)
    with pytest.raises(Unreadable, match=r"limit of 0\.3 seconds"):
        to_text(docx("a"))


def test_a_parser_has_bounded_memory(monkeypatch, tmp_path):
    (tmp_path / "anydoc.py").write_text("bytes(2**31)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Unreadable, match="unpacked"):
        to_text(docx("a"))


def test_without_the_extra_only_a_provider_reads_a_pdf(monkeypatch):
    monkeypatch.setattr(reading, "find_spec", lambda name: None)
    assert reading.prepare_for_model(pdf("One"), "a").media_type == reading.PDF
    with pytest.raises(Unreadable, match="not set up"):
        reading.prepare_for_model(docx("a"), "a")


@pytest.mark.parametrize(("kind", "size"), [("JPEG", (4000, 2000)), ("HEIF", (128, 64)), ("PNG", (128, 64))])
def test_a_photo_is_upright_and_scaled_and_has_no_location(kind, size):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "Bonn"}
    photo = picture(kind, size, exif=exif.tobytes(), xmp=b"<place>Bonn</place>", comment=b"Bonn")
    prepared = reading.prepare(photo, "a").data
    assert (b"Bonn" in photo, b"Bonn" in prepared) == (True, False)
    height = min(size[0], 1568)
    assert Image.open(io.BytesIO(prepared)).size == (height // 2, height)


@pytest.mark.parametrize(
    ("kind", "mode", "color", "options", "expected"),
    [
        ("JPEG", "CMYK", (0, 255, 255, 0), {}, (255, 0, 0)),
        ("PNG", "I;16", 2**15, {}, (127, 127, 127)),
        ("PNG", "RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("PNG", "RGBA", (255, 255, 255, 100), {}, (100, 100, 100)),
        ("GIF", "RGB", "red", {"save_all": True, "append_images": [Image.new("RGB", (1, 1), "blue")]}, (255, 0, 0)),
    ],
    ids=["cmyk", "16-bit", "transparent", "light-on-transparent", "animated"],
)
def test_other_images_keep_their_colours(kind, mode, color, options, expected):
    image = seen(picture(kind, mode=mode, color=color, **options))
    assert image.getpixel((0, 0)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_what_a_phone_appends_to_a_photo_is_not_sent(kind):
    assert b"Bonn" not in reading.prepare(picture(kind) + b"A video from Bonn" + picture(kind), "a").data


def test_a_thin_image_keeps_one_row():
    assert seen(picture(size=(20_000, 1))).size == (1568, 1)


def test_a_number_in_superscript_does_not_join_the_one_before():
    run = '</w:t></w:r><w:r><w:rPr><w:vertAlign w:val="{}"/></w:rPr><w:t xml:space="preserve">'
    raised, plain = run.format("superscript"), run.format("baseline")
    assert to_text(docx(f"10{raised}-2{plain}3 on the 1{raised}st")).strip() == "10⁻²3 on the 1st"


def odt_with_superscript():
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text", "style")
    )
    style = '<style:style style:name="{}" style:family="text"><style:text-properties style:text-position="{}"/>'
    styles = "".join(style.format(*each) + "</style:style>" for each in [("T1", "super 58%"), ("T2", "0% 100%")])
    text = '10<text:span text:style-name="T1">-2</text:span><text:span text:style-name="T2">3</text:span>'
    content = (
        f"<office:document-content {names}><office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:text><text:p>{text}</text:p></office:text></office:body></office:document-content>"
    )
    return zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def epub_with_superscript():
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
            '<rootfiles><rootfile full-path="a.opf"/></rootfiles></container>',
            "a.opf": '<package xmlns="http://www.idpf.org/2007/opf"><manifest><item id="a" href="a.xhtml" '
            'media-type="application/xhtml+xml"/></manifest><spine><itemref idref="a"/></spine></package>',
            "a.xhtml": '<html xmlns="http://www.w3.org/1999/xhtml"><body><p>10<sup>-2</sup>3</p></body></html>',
        }
    )


def xlsx_with_superscript():
    book = openpyxl.Workbook()
    book.active["A1"] = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "-2"), "3")
    book.save(file := io.BytesIO())
    return file.getvalue()


SUPERSCRIPTS = {
    "odt": odt_with_superscript,
    "epub": epub_with_superscript,
    "xlsx": xlsx_with_superscript,
    "rtf": lambda: b"{\\rtf1\\ansi 10{\\super\\fs20 \\insrsid12\n-2}\\super\\nosupersub 3\\par}",
}


@pytest.mark.parametrize("kind", SUPERSCRIPTS)
def test_a_number_stays_raised_in_other_formats(kind):
    assert "10⁻²3" in to_text(SUPERSCRIPTS[kind]())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Имя;Город;Сумма\nИван;Москва;100\nМария;Казань;250", "cp1251"),
        ("Όνομα;Πόλη\nΓιώργος;Θεσσαλονίκη\nΜαρία;Αθήνα", "cp1253"),
        ("名前,都市\n田中,東京都です", "cp932"),
        ("姓名,城市\n张三,北京市", "gb18030"),
        ("Größe\n————————\n“Café”…", "cp1252"),
    ],
    ids=["cyrillic", "greek", "japanese", "chinese", "western-ruler"],
)
def test_words_in_another_script_are_read_on_an_english_site(text, encoding):
    with translation.override("en"):
        assert to_text(text.encode(encoding)) == text
