# sudo qubesctl --targets=agent-template,agent-trusted-template state.apply qubicle
include:
  - qubicle.{{ 'dom0' if grains['id'] == 'dom0' else 'template' }}
