import pytest

from tests.support.staging import write_tree
from trainlane.configs.errors import InputError
from trainlane.pipelines.recipe_index import load_pipeline

SCRIPTS = {
    "prep.sh": b"echo ${SEQ:-default}",
    "outer.sh": b'python "$(dirname "$0")/tools/cut.py"',
    "tools/cut.py": b"SEQ=int(os.environ.get('SEQ', 1))",
    "tools/prep.sh": b"# unlike outer.sh\necho $SEQUENCE",
    "plain.py": b'"""Runs before prep.sh."""\nSEQ = 2\nzeros((SEQ, 1))',
}


def load(folder, job):
    head = "name: p\ncode: {SRC: ./src}\nparams: {SEQ: 512}\njobs:\n  prep: "
    write_tree(folder / "src", SCRIPTS)
    (folder / "p.yaml").write_text(f"{head}{{once: true, {job}}}\n  train: {{run: bash $SRC/prep.sh}}")
    return load_pipeline(folder / "p.yaml")


@pytest.mark.parametrize(
    ("run", "reader"),
    [("bash $SRC/prep.sh", "prep.sh"), ("cd $SRC/tools; ./cut.py", "cut.py"), (". $SRC/outer.sh", "cut.py")],
)
def test_a_once_job_whose_script_reads_a_param_is_refused(tmp_path, run, reader):
    with pytest.raises(InputError, match=f"{reader} reads the param SEQ.*jobs.prep.env"):
        load(tmp_path, f"run: {run}")


@pytest.mark.parametrize(
    "job",
    [
        "run: bash $SRC/prep.sh, env: {SEQ: ''}",
        "run: SEQ=1 bash $SRC/outer.sh",
        "run: python $SRC/plain.py",
        "run: bash $SRC/tools/prep.sh",
    ],
)
def test_other_scripts_and_a_value_of_its_own_are_no_reason_to_refuse(tmp_path, job):
    assert load(tmp_path, job).plan.warnings == []
