# PDERL (Bodnar, Day and Lió, 2020), as set for HalfCheetah and Swimmer. configs/pderl/ has the other tasks.
extends: erl
evolution:
  mutations: [proximal]
  crossovers: [distillation]
  pairing: fitness
