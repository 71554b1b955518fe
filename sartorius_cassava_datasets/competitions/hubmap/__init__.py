"""HuBMAP + HPA: Hacking the Human Body."""
