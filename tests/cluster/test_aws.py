"""The shipped stack and cluster file, against moto."""

import subprocess
import tomllib

import boto3
import pytest
import ray
import yaml
from botocore.validate import validate_parameters
from moto import mock_aws
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.helpers import REPOSITORY

TEXT = (REPOSITORY / "cluster/aws.yaml").read_text()
REGION, MY_ADDRESS = "us-west-2", "203.0.113.7/32"


def test_the_cluster_file_is_valid_and_overrides_rays_unsafe_defaults():
    config = prepare_config(yaml.safe_load(TEXT))
    validate_config(config)
    commands = str([config[key] for key in config if key.endswith("commands")])
    assert not any(unsafe in commands for unsafe in ("0.0.0.0", "ray-wheels"))
    assert config["auth_mode"] == "token"
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert all((REPOSITORY / source).exists() for source in config["file_mounts"].values())


def test_the_image_has_our_ray_and_a_python_that_we_support():
    image = yaml.safe_load(TEXT)["docker"]["image"]
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    version, python, _ = image.split(":")[1].split("-")
    assert version.split(".")[:2] == ray.__version__.split(".")[:2]
    assert project["requires-python"].startswith(f">=3.{python.removeprefix('py3')},")
    assert f"FROM {image}\n" in (REPOSITORY / "cluster/kuberay.Dockerfile").read_text()

    lines = (REPOSITORY / "cluster/constraints.txt").read_text().splitlines()
    locked = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert locked["ray"] == version
    for need in map(Requirement, project["dependencies"] + project["optional-dependencies"]["aws"]):
        assert locked[canonicalize_name(need.name)] in need.specifier, "run `make constraints`"


def test_the_stack_has_no_unquoted_colon_in_a_flow_collection():
    """PyYAML accepts them, and CloudFormation's parser has rejected them."""
    flow_depth = 0
    flow_scalars = []
    for token in yaml.scan((REPOSITORY / "cluster/aws-stack.yaml").read_text()):
        if isinstance(token, yaml.FlowMappingStartToken | yaml.FlowSequenceStartToken):
            flow_depth += 1
        elif isinstance(token, yaml.FlowMappingEndToken | yaml.FlowSequenceEndToken):
            flow_depth -= 1
        elif flow_depth and isinstance(token, yaml.ScalarToken) and token.plain:
            flow_scalars.append(token.value)
    assert "StringEquals" in flow_scalars
    assert [scalar for scalar in flow_scalars if ":" in scalar] == []


@pytest.mark.parametrize("node", ["head", "worker"])
def test_usage_statistics_stay_off_although_ray_up_exports_them_on(node):
    start = yaml.safe_load(TEXT)[f"{node}_start_ray_commands"][-1]
    script = (
        f"ray() {{ echo $RAY_USAGE_STATS_ENABLED; }}; export RAY_USAGE_STATS_ENABLED=1; {start}"
    )
    assert subprocess.check_output(["bash", "-c", script], text=True) == "0\n"


@pytest.fixture
def stack(aws_credentials, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes its SSH key there.
    with mock_aws():
        formation = boto3.client("cloudformation", REGION)
        formation.create_stack(
            StackName="gcm-ray",
            TemplateBody=(REPOSITORY / "cluster/aws-stack.yaml").read_text(),
            Parameters=[{"ParameterKey": "SshCidr", "ParameterValue": MY_ADDRESS}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        outputs = formation.describe_stacks()["Stacks"][0]["Outputs"]
        yield {output["OutputKey"]: output["OutputValue"] for output in outputs}


def statements(profile):
    iam = boto3.resource("iam", REGION)
    (role,) = iam.InstanceProfile(profile).roles
    documents = [policy.policy_document for policy in role.policies.all()]
    documents += [policy.default_version.document for policy in role.attached_policies.all()]
    documents = [yaml.safe_load(d) if isinstance(d, str) else d for d in documents]
    return [statement for document in documents for statement in document["Statement"]]


def test_rays_provider_creates_and_terminates_nodes_with_the_stacks_group_and_roles(stack):
    ec2 = boto3.resource("ec2", REGION)
    text = TEXT.replace("sg-CHANGE-ME", stack["SecurityGroup"]).replace(
        "CHANGE-ME", stack["Bucket"]
    )
    config = bootstrap_aws(prepare_config(yaml.safe_load(text) | {"cluster_name": "renamed"}))
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    request = ec2.meta.client.meta.service_model.operation_model("RunInstances").input_shape
    for name, node_type in config["available_node_types"].items():
        # moto has no public SSM parameters for this image.
        node = node_type["node_config"] | {"ImageId": next(iter(ec2.images.all())).id}
        fields = {key: value for key, value in node.items() if key != "SubnetIds"}
        validate_parameters(fields | {"MinCount": 1, "MaxCount": 1}, request)
        provider.create_node(node, {"ray-user-node-type": name}, 1)

    nodes = {
        provider.node_tags(n)["ray-user-node-type"]: ec2.Instance(n)
        for n in provider.non_terminated_nodes({})
    }
    assert nodes["gpu"].instance_lifecycle == nodes["four_gpus"].instance_lifecycle == "spot"
    subnets = {
        s for t in config["available_node_types"].values() for s in t["node_config"]["SubnetIds"]
    }
    assert {ec2.Subnet(subnet).availability_zone for subnet in subnets} == {"us-west-2a"}
    (ending,) = (s for s in statements("gcm-ray-head") if "ec2:TerminateInstances" in s["Action"])
    for node in nodes.values():
        tags = {f"ec2:ResourceTag/{tag['Key']}": tag["Value"] for tag in node.tags}
        assert ending["Condition"]["StringEquals"].items() <= tags.items()
    for name, profile in (("head", "gcm-ray-head"), ("gpu", "gcm-ray-worker")):
        assert nodes[name].iam_instance_profile["Arn"].endswith("/" + profile)
        groups = [
            group["GroupId"] for group in nodes[name].network_interfaces_attribute[0]["Groups"]
        ]
        assert groups == [stack["SecurityGroup"]]
        storage = {s["Resource"] for s in statements(profile) if "s3:" in str(s["Action"])}
        assert storage == {f"arn:aws:s3:::{stack['Bucket']}{rest}" for rest in ("", "/*")}
    assert all("s3:" in str(statement["Action"]) for statement in statements("gcm-ray-worker"))

    rules = ec2.SecurityGroup(stack["SecurityGroup"]).ip_permissions
    from_outside = [
        (r["FromPort"], r["ToPort"], to["CidrIp"]) for r in rules for to in r["IpRanges"]
    ]
    assert from_outside == [(22, 22, MY_ADDRESS)]
    assert [pair["GroupId"] for r in rules for pair in r["UserIdGroupPairs"]] == [
        stack["SecurityGroup"]
    ]
    assert not any(group.group_name.startswith("ray-") for group in ec2.security_groups.all())

    provider.terminate_nodes([node.id for node in nodes.values()])
    assert {node.state["Name"] for node in ec2.instances.all()} == {"terminated"}
