# Qubicle's settings, at their defaults. Leave out what you do not change.
# Put no secret here: Salt hands the pillar to every qube that it manages.
qubicle:
  base_template: debian-13-xfce              # cloned twice; Debian or Fedora
  agent_template: agent-template             # for the disposables
  trusted_template: agent-trusted-template   # for the gateway and the vault
  packages: []                               # more for agent_template, such as [golang, ripgrep]
  agents: []                                 # for agent_template, such as [claude, codex@0.177.3]

  gateway: agent-gateway
  gateway_netvm: default                     # the system's default, or a qube's name
  vault: agent-vault
  check_dispvm: agent-check-dvm              # for every profile's checks; it reaches neither of them

  # The profiles listed here are the only ones.
  profiles:
    default:
      dispvm: agent-dvm     # for another profile: agent-dvm-NAME
      clients: [work]       # may start this disposable; for another profile: none
      signers: []           # may use this profile's keys outside a run
      memory_mib: 4000
      vcpus: 2
      private_gib: 10       # holds container images
      workspace: ephemeral  # about 9 GiB; private has private_gib, but no ephemeral encryption
      preload: 1            # disposables that wait, booted; 0 on Qubes 4.2
      max_life: 28800       # seconds until a disposable is killed
      root: false           # true runs the guest as root, for --no-sandbox without --image
      gui: false            # true connects the disposable to dom0's display
      gateway:              # the table [profile.NAME.gateway] of the gateway qube
        # allow: [example.com, '*.example.com']
        # api: {anthropic: {key_file: ~/anthropic.key}}
      vault:                # the table [profile.NAME.vault] of the vault
        # rule:
        #   - {key: 'SHA256:...', use: [commit, tag], action: ask}

    # website:
    #   clients: [personal]
    #   preload: 0
