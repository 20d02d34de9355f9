from dataclasses import field, replace

from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass(kw_only=True)
class Login:
    user: str
    key: str = field(default="", repr=False, compare=False)


@quick_dataclass(kw_only=True)
class AdminLogin(Login):
    pass


def test_instances_are_equal_by_class_and_compared_fields():
    login = Login(user="a", key="1")
    assert {login, replace(login, key="2")} == {login}
    assert login != replace(login, user="b")
    assert login != AdminLogin(user="a")


def test_a_hidden_field_is_not_shown():
    assert repr(Login(user="a", key="secret")) == "Login(user='a')"
