name: smollm2-135m
id: HuggingFaceTB/SmolLM2-135M-Instruct
