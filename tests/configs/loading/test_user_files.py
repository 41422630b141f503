import pytest

from trainlane.configs.errors import InputError
from trainlane.configs.loading.cluster_file import load_cluster, require_cluster
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.version import VERSION
from trainlane.pipelines.rendering import render


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLANE_CONFIG", str(tmp_path / "config"))

    def save(name, text):
        path = tmp_path / "config" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return save


def test_one_file_of_the_users_own_adds_a_chip(save, loaded):
    save(
        "accelerators/mine.yaml",
        "name: mlu\nextend: h100\nresource: cambricon.com/mlu\nbackend: cncl\nimage: i",
    )

    (pod,) = render(loaded("name: a\naccelerator: mlu\njobs: {train: {run: x}}"), job="train")

    (container,) = pod["spec"]["containers"]
    assert str(container["resources"]["limits"]["cambricon.com/mlu"]) == "8"
    assert "nvidia.com/gpu" not in container["resources"]["limits"]
    assert "cncl" in str(container)


def test_a_user_can_change_a_built_in_by_extending_it(save):
    save("accelerators/h100.yaml", "name: h100\nextend: h100\nimage: mine")

    profile = load_profiles()["h100"]

    assert (profile.image, profile.resource) == ("mine", "nvidia.com/gpu")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a": "name: a\nextend: h10"}, "a.yaml:2: extend: there is no profile 'h10'; did you mean `h100`?"),
        ({"a": "name: a\nextend: b", "b": "name: b\nextend: a"}, "is a cycle: a extends b extends a"),
        ({"a": "name: a\nresorce: x"}, "a.yaml:2: resorce: unknown key; did you mean `resource`?"),
        ({"a": "name: a", "b": "name: a"}, "b.yaml:1: name: is the name in"),
        ({"a": "extend: cpu"}, "name: is required"),
    ],
)
def test_a_wrong_profile_is_refused_at_its_line(save, files, expected):
    for name, text in files.items():
        save(f"accelerators/{name}.yaml", text)

    with pytest.raises(InputError) as caught:
        load_profiles()

    assert expected in str(caught.value)


def test_the_default_cluster_is_the_variable_or_default_or_the_only_one(save, monkeypatch):
    assert load_cluster() is None
    save("clusters/one.yaml", "name: one\nvolume: {claim: c}")
    assert load_cluster().name == "one"
    two = save("clusters/two.yml", "name: two\nvolume: {host_path: /nas}")
    with pytest.raises(InputError, match="one, two"):
        require_cluster()
    save("clusters/default.yaml", "name: three\nvolume: {nfs: {server: s}}")
    assert (load_cluster().name, load_cluster("one").name, load_cluster(two).name) == ("three", "one", "two")
    monkeypatch.setenv("TRAINLANE_CLUSTER", "two")
    assert load_cluster().name == "two"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("volume: {claim: c, host_path: /x}", ":2: volume: give exactly one of"),
        ("volume: {claim: c}\naccelerators:\n  h100: {imge: x}", ":4: accelerators.h100.imge: unknown key"),
        ("volume: {claim: c}\naccelerators: {mine: {extend: h10}}", "did you mean `h100`?"),
        ("volume: {claim: c}\naccelerators: {mine: {imge: x}}", "accelerators.mine.imge: unknown key"),
        ("volume: {claim: c}\nenv: {HTTPS_PROXY: 'http://u:p@proxy'}", "holds a password"),
    ],
)
def test_a_wrong_cluster_file_is_refused_at_its_line(save, text, expected):
    with pytest.raises(InputError) as caught:
        load_cluster(save("c.yaml", f"name: c\n{text}"))

    assert expected in str(caught.value)


def test_the_steps_image_gets_this_version_unless_it_has_a_tag(save):
    def image(name):
        return load_cluster(save("c.yaml", f"name: c\nvolume: {{claim: c}}\nimage: {name}")).steps_image()

    assert (image("host:5000/steps"), image("host:5000/steps:7")) == (
        f"host:5000/steps:{VERSION}",
        "host:5000/steps:7",
    )


@pytest.mark.parametrize("given", ["~nobody-here/c.yaml", "long" * 99 + ".yaml"])
def test_a_cluster_path_that_cannot_exist_is_bad_input(given):
    with pytest.raises(InputError, match="cannot be read"):
        load_cluster(given)


def test_a_cluster_overrides_a_profile_that_a_pipeline_names_by_path(save, loaded, refusal, tmp_path):
    (tmp_path / "chip.yaml").write_text("name: x900\nextend: h100\nimage: mine\ndevices_per_node: 4")
    text = "name: c\nvolume: {claim: c}\naccelerators: {x900: {image: theirs}, cpu: {}}"
    cluster = load_cluster(save("c.yaml", text))

    def pipeline(accelerator):
        return f"name: a\naccelerator: {accelerator}\njobs: {{train: {{run: x}}}}"

    job = loaded(pipeline("./chip.yaml"), cluster=cluster).plan.runnable[0].jobs["train"]

    assert (job.image, job.devices, job.resource) == ("theirs", 4, "nvidia.com/gpu")
    assert loaded(pipeline("cpu"), cluster=cluster).plan.warnings == []
    assert "there is no profile 'x900'" in refusal(pipeline("x900"), cluster=cluster)


def test_a_point_that_is_skipped_for_a_typo_in_the_cluster_file_gets_a_warning(save, loaded):
    cluster = load_cluster(save("c.yaml", "name: c\nvolume: {claim: c}\naccelerators: {h10: {}, cpu: {}}"))

    plan = loaded(
        "name: a\njobs: {t: {run: x}}\nsweep: {grid: {accelerator: [cpu, h100]}}", cluster=cluster
    ).plan

    assert plan.warnings == ["the cluster c lists h10, which is no profile; did it mean `h100`?"]


@pytest.mark.parametrize("name", ["chip.YAML", "chip.Yml"])
def test_the_case_of_a_files_extension_does_not_matter(save, loaded, tmp_path, name):
    save(f"accelerators/{name}", "name: saved")
    (tmp_path / name).write_text("name: beside")

    plan = loaded(
        f"name: a\naccelerator: ./{name}\njobs: {{a: {{run: x}}, b: {{run: x, accelerator: saved}}}}"
    ).plan

    assert [job.accelerator for job in plan.points[0].jobs.values()] == ["beside", "saved"]
