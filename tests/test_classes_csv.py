import pytest

from gigaseg import GigasegError
from gigaseg.core.classes import IGNORE
from gigaseg.data.classes_csv import read_classes


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "classes.csv").write_bytes(text.encode(encoding))
        return read_classes(tmp_path / "classes.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "name,value\nforêt,10\nwater,-3\nignore,255\n",
        "\ufeffName;Value\r\nforêt;10\r\nwater;-3\r\nIgnore;255\r\n;\r\n",
        "My classes,,\n\nvalue,notes,NAME\n10.0,x, forêt \n\n-3,,water\n255,,ignore",
        'name\tvalue\r"forêt"\t"10"\rwater\t-3\rignore\t255\r',
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one(read, text):
    table = read(text)
    assert [(c.name, c.value) for c in table.classes] == [("forêt", 10), ("water", -3)]
    assert table.values == {10: 0, -3: 1, 255: IGNORE}


@pytest.mark.parametrize(
    "text",
    [
        "name,color\nignore,#000000\nland,#8429F6\nwater,#0000ff\n",
        "name,colour\nignore,black\nland,8429F6\nwater,#00f\n",
        "name,r,g,b\nignore,0,0,0\nland,132,41,246\nwater,0,0,255\n",
    ],
)
def test_colours_take_their_row_order_as_value(read, text):
    table = read(text)
    assert [(c.name, c.value) for c in table.classes] == [("land", 0), ("water", 1)]
    assert table.colors == {0: IGNORE, 0x8429F6: 0, 0x0000FF: 1}


def test_rows_of_one_name_are_one_class(read):
    table = read("name,value\nsoil,1\ncrop,2\ncrop,3\n")
    assert (table.names, table.values) == (["soil", "crop"], {1: 0, 2: 1, 3: 1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a,1\nb,2\n", "no header"),
        ("name,value\na,1\n", "at least two"),
        ("name,value\na,1\nb,1\n", "line 3: 'b' has the value"),
        ("name,color\na,red\nb,#f00\n", "line 3: 'b' has the colour"),
        ("name,value\na,1\nb,2.5\n", "line 3: '2.5'"),
        ("name,value\na,1\nb,1.000\n", "line 3: '1.000'"),
        ("name,value\na,1\nb,2,5\n", "line 3: it has more cells"),
        ("name,value\na,1\n,2\n", "line 3: the name is empty"),
        ("name,r,g,b\na,0,0,0\nb,0,0,256\n", "line 3: '256'"),
        ("name,color\na,red\nb,reddish\n", "line 3: .*reddish"),
        ("name,value\n" + "".join(f"c{n},{n}\n" for n in range(256)), "over 255 classes"),
    ],
)
def test_a_bad_file_gets_its_cause(read, text, cause):
    with pytest.raises(GigasegError, match=cause):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(GigasegError, match="not UTF-8"):
        read("name,value\nforêt,1\neau,2\n", "cp1252")
