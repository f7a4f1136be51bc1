"""Small files of each kind, made when they are asked for."""

import io
import zipfile

from PIL import Image


def picture(kind="PNG", size=(1, 1), mode="RGB", color="red", **options):
    Image.new(mode, size, color).save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def zipped(members):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


def pdf(*pages, trailer=""):
    """A page with no text stands for a scan."""
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for text in pages:
        content = f"BT /F 12 Tf 20 100 Td ({text}) Tj ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]{font}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>stream\n{content}\nendstream")
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def docx(text, repeat=1):
    schemas = "http://schemas.openxmlformats.org"
    main = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    link = f'Id="a" Type="{schemas}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"'
    body = f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" * repeat
    return zipped(
        {
            "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
            f'<Override PartName="/word/document.xml" ContentType="{main}"/></Types>',
            "_rels/.rels": f'<Relationships xmlns="{schemas}/package/2006/relationships"><Relationship {link}/>'
            "</Relationships>",
            "word/document.xml": f'<w:document xmlns:w="{schemas}/wordprocessingml/2006/main"><w:body>{body}</w:body>'
            "</w:document>",
        }
    )


PNG = picture()
