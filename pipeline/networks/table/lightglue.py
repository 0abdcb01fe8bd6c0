"""LightGlue, once for each detector that it was trained with, from the authors' files or the hub's."""

from typing import Any

from pipeline.networks.entry import Int8, Matcher, Module, Options, Source

RELEASE = "https://github.com/cvg/LightGlue/releases/tag/v0.1_arxiv"
RENAMES = [
    (r"^matcher\.", ""),
    (r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1"),  # the authors' older files
    (r"^positional_encoder\.projector", "posenc.Wr"),
    (r"^match_assignment_layers", "log_assignment"),
    (r"final_projection", "final_proj"),
    (r"\.token\.(weight|bias)", r".token.0.\1"),
    (r"^transformer_layers", "transformers"),
    (r"_mlp\.fc1", "_attn.ffn.0"),
    (r"_mlp\.layer_norm", "_attn.ffn.1"),
    (r"_mlp\.fc2", "_attn.ffn.3"),
    (r"self_attention\.o_proj", "self_attn.out_proj"),
    (r"cross_attention\.o_proj", "cross_attn.to_out"),
    (r"cross_attention\.v_proj", "cross_attn.to_v"),
]
# Derived; a detector, which is loaded apart; and leftovers of training, which the authors' own code never reads.
UNUSED = r"confidence_thresholds|keypoint_detector\..*|log_assignment\.\d\.r"


def _join_projections(state: dict[str, Any]) -> dict[str, Any]:
    """The hub splits the authors' interleaved Wqkv in three, and copies their to_qk into both q and k."""
    import torch

    for key in [key for key in state if ".q_proj." in key]:
        q, k = state.pop(key), state.pop(key.replace("q_proj", "k_proj"))
        if "self_attention" in key:
            v = state.pop(key.replace("q_proj", "v_proj"))
            state[key.replace("self_attention.q_proj", "self_attn.Wqkv")] = torch.stack([q, k, v], 1).flatten(0, 1)
        elif torch.equal(q, k):
            state[key.replace("cross_attention.q_proj", "cross_attn.to_qk")] = q
        else:  # LightGlue shares the two, so this is left for the strict check to refuse
            state[key] = q
    return state


def _assemble(stock: Module, options: Options) -> Module:
    from pipeline.networks.matchers import Glue

    return Glue(stock, options["layers"], options["k"])


def _in_int8(glue: Module) -> Module:
    """The blocks' linear layers are four fifths of the arithmetic. Attention and the assignment stay in float32."""
    from pipeline.networks import int8

    int8.linear_layers(glue.own)
    int8.linear_layers(glue.other)
    return glue


def _entry(detector: str, given_width: int, repository: str, file: str, int8: Int8 | None = None) -> Matcher:
    def build(options: Options) -> Module:
        from pipeline.networks.matchers import stock_lightglue

        return stock_lightglue(given_width)

    source = Source(f"{detector}_lightglue", repository, file, RELEASE, RENAMES, UNUSED, _join_projections)
    name = f"lightglue_{detector}"
    return Matcher(name=name, build=build, assemble=_assemble, source=source, int8=int8, layers=9, width=256)


ENTRIES = [
    _entry("superpoint", 256, "ETH-CVG/lightglue_superpoint", "model.safetensors"),
    _entry("aliked", 128, "kornia/lightglue", "aliked_lightglue.pth", Int8(_in_int8, measured_on="c2318e479f7d6d72")),
]
