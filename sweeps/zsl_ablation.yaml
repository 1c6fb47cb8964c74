# yaml-language-server: $schema=spec.schema.json
# What each part of the GCM adds. Every variant searches the same space, less what it fixes.
task: zsl
datasets: [CUB, AWA2, SUN, APY]
methods:
  - gcm-cf
  - {name: without the transfer, method: gcm-cf, params: {transfer_weight: 0}}
  - {name: without L_Y, method: gcm-cf, params: {nu: 0}}
  - {name: without L_F, method: gcm-cf, params: {rho: 0}}
  - {name: beta = 1, method: gcm-cf, params: {beta: 1}}
  - {name: all three off, method: gcm-cf, params: {nu: 0, rho: 0, beta: 1}}
recipe: fast
trials: 8
seeds: 3
