"""A caption as `dc:description` in an XMP sidecar, which photo managers search. All else in one is kept."""

import re
from pathlib import Path
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from captionplan.runtime.errors import InputError

RDF, DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
MAX_BYTES = 50_000_000
BLANK = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about=""></rdf:Description>
 </rdf:RDF>
</x:xmpmeta>""".encode()


def description(path: Path, data: bytes) -> str:
    """In any language."""
    document = _parsed(path, data)
    texts = [own.getAttributeNS(DC, "description") for own in _subjects(document)]
    for found in _descriptions(document):
        texts += map(_text, found.getElementsByTagNameNS(RDF, "li") or [found])
    return next(filter(None, map(str.strip, texts)), "")


def with_description(path: Path, data: bytes, caption: str) -> bytes:
    """It becomes the default language's. Those in other languages stay."""
    document = _parsed(path, data)
    subjects = _subjects(document)
    root = document.getElementsByTagNameNS(RDF, "RDF")[0]

    def child(parent: Any, name: str) -> Any:
        element = document.createElementNS(RDF, f"{root.prefix}:{name}" if root.prefix else name)
        return parent.insertBefore(element, parent.firstChild)

    for subject in subjects:
        if subject.hasAttributeNS(DC, "description"):
            subject.removeAttributeNS(DC, "description")
    if not (found := next(iter(_descriptions(document)), None)):
        subject = subjects[0] if subjects else child(root, "Description")
        found = subject.appendChild(document.createElementNS(DC, "dc:description"))
        found.setAttribute("xmlns:dc", DC)
    if not (languages := next(iter(found.getElementsByTagNameNS(RDF, "Alt")), None)):
        found.childNodes.clear()
        languages = child(found, "Alt")
    for item in languages.getElementsByTagNameNS(RDF, "li"):
        if item.getAttribute("xml:lang") in ("x-default", ""):
            item.parentNode.removeChild(item)
    item = child(languages, "li")
    item.setAttribute("xml:lang", "x-default")
    item.appendChild(document.createTextNode(re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", " ", caption)))
    return _written(document)


def _written(document: Any) -> bytes:
    """minidom writes these characters bare, and a parser would then change them. XML never has the marks."""
    marks = {"\r": "\x01", "\n": "\x02", "\t": "\x03"}
    for element in document.getElementsByTagName("*"):
        for attribute in element.attributes.values():
            attribute.value = attribute.value.translate(str.maketrans(marks))
        for text in (own for own in element.childNodes if own.nodeType == own.TEXT_NODE):
            text.data = text.data.replace("\r", marks["\r"])
    references = {ord(mark): f"&#{ord(character)};" for character, mark in marks.items()}
    return (document.toxml("UTF-8").decode().translate(references) + "\n").encode()


def _parsed(path: Path, data: bytes) -> Any:
    remedy = "Mend it or move it aside, since it may hold ratings and edits."
    if len(data) > MAX_BYTES or b"<!ENTITY" in data:
        raise InputError(
            f"{path} is over {MAX_BYTES:,} bytes or declares entities, as no sidecar does. {remedy}"
        )
    try:
        document = minidom.parseString(data if data.strip() else BLANK)
        if document.getElementsByTagNameNS(RDF, "RDF"):
            return document
    except (ExpatError, RecursionError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not whole XML ({error}). {remedy}") from error
    raise InputError(f"{path} is not XMP. {remedy}")


def _subjects(document: Any) -> list[Any]:
    """The descriptions of the photo itself, and not of a face or an earlier version inside them."""
    root = document.getElementsByTagNameNS(RDF, "RDF")[0]
    return [own for own in root.childNodes if (own.namespaceURI, own.localName) == (RDF, "Description")]


def _descriptions(document: Any) -> list[Any]:
    parts = (own for subject in _subjects(document) for own in subject.childNodes)
    return [own for own in parts if (own.namespaceURI, own.localName) == (DC, "description")]


def _text(element: Any) -> str:
    return "".join(
        own.data for own in element.childNodes if own.nodeType in (own.TEXT_NODE, own.CDATA_SECTION_NODE)
    )
