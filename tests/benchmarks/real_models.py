"""Three pretrained models, as the top of a spec."""

MODELS = {
    "resnet50": """
imports: ["from transformers import AutoModelForImageClassification"]
inputs: {x: [1, 3, 224, 224]}
model: AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
call: model(pixel_values=x).logits
""",
    "distilbert": """
imports: ["from transformers import AutoModel"]
inputs: {x: {shape: [1, 64], dtype: int64, range: [1000, 30000]}}
model: AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
call: model(input_ids=x).last_hidden_state
""",
    "distilgpt2": """
imports: ["from transformers import AutoModelForCausalLM"]
inputs: {x: {shape: [1, 64], dtype: int64, range: [0, 50000]}}
model: AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
call: model(input_ids=x, use_cache=False).logits
""",
}
