# Qubicle's settings, at their defaults. Leave out what you do not change.
# Put no secret here: Salt hands the pillar to every qube that it manages.
qubicle:
  base_template: debian-13-xfce              # cloned twice; Debian or Fedora
  agent_template: agent-template             # for the disposables
  trusted_template: agent-trusted-template   # for the gateway and the vault
  packages: []                               # more for agent_template, such as [nodejs, npm]

  gateway: agent-gateway
  gateway_netvm: default                     # the system's default, or a qube's name
  vault: agent-vault

  # The profiles listed here are the only ones.
  profiles:
    default:
      dispvm: agent-dvm     # for another profile: agent-dvm-NAME
      clients: [work]       # may start this disposable; for another profile: none
      signers: []           # may use this profile's keys outside a run
      memory_mib: 4000
      vcpus: 2
      private_gib: 10       # holds container images, not the workspace
      preload: 1            # disposables that wait, booted; 0 on Qubes 4.2
      max_life: 28800       # seconds until a disposable is killed
      root: false           # true runs the guest as root, for --no-sandbox without --image

    # website:
    #   clients: [personal]
    #   preload: 0
