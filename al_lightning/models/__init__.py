"""The bundled networks, pretrained backbones, and the model file that a run leaves."""
