# Makes the qubes, puts the policy in place and ends with qubicle-dom0 check.
# States run in the order written, and the first failure stops the rest.
{%- from 'qubicle/settings.jinja' import settings, profiles, own, others, errors, refusal with context %}
{%- from 'qubicle/system.jinja' import qubes, managed, unreadable with context %}
{%- from 'qubicle/policy.jinja' import policy %}

{%- set reasons = errors + unreadable %}
{%- if not reasons %}
  {%- for where, qube in own if qube in qubes and managed not in qubes[qube].tags %}
    {%- do reasons.append('pillar %s: %s exists and is not ours: choose another name, or hand it over with qvm-tags %s add %s' | format(where, qube, qube, managed)) %}
  {%- endfor %}
  {%- for where, qube in own if qube in qubes and qube != settings.vault and 'qubicle-vault' in qubes[qube].tags %}
    {%- do reasons.append('pillar %s: %s has been a vault and may hold keys: choose another name' | format(where, qube)) %}
  {%- endfor %}
  {%- for where, qube in others if qube not in qubes %}
    {%- do reasons.append('pillar %s: there is no qube %s: create it, or name another' | format(where, qube)) %}
  {%- endfor %}
{%- endif %}

{%- if reasons %}
{{ refusal(reasons) }}
{%- else %}

{#- The tags by which each qube has its part in a profile. #}
{%- set grants = {} %}
{%- for name, profile in profiles.items() %}
  {%- for role, members in [('agent', [profile.dispvm]), ('client', profile.clients), ('signer', profile.signers)] %}
    {%- for qube in members | unique %}
      {%- do grants.setdefault(qube, []).append('qubicle-%s-%s' | format(role, name)) %}
    {%- endfor %}
  {%- endfor %}
{%- endfor %}

{#- What the pillar no longer grants is taken away first. A disposable has its template's tags. #}
{%- for qube, found in qubes | dictsort %}
  {%- set kept = grants.get(qube, []) + (grants.get(found.template, []) if found.class == 'DispVM' else []) %}
  {%- set stale = [] %}
  {%- for tag in found.tags if tag.startswith(('qubicle-agent-', 'qubicle-client-', 'qubicle-signer-')) and tag not in kept %}
    {%- do stale.append(tag) %}
  {%- endfor %}
  {%- if stale %}

qubicle-revoke-{{ qube }}:
  qvm.vm:
    - name: {{ qube | tojson }}
    - tags:
      - del: {{ stale | tojson }}
    {%- if 'qubicle-signer-' in stale | join(' ') and 'qubicle-signer-' not in kept | join(' ') %}
    - service:
      - default: [qubicle-ssh-agent]
    {%- endif %}
    {%- if 'qubicle-agent' in found.tags and found.class != 'DispVM' %}
    - features:
      - default: [preload-dispvm-max]
    {%- endif %}
    {#- A disposable that is reaped or ends meanwhile needs no revoking. #}
    - onlyif: qvm-check --quiet {{ qube }}
    - failhard: true
  {%- endif %}
{%- endfor %}

# One bad line in the policy folder stops all of qrexec, so the file is linted elsewhere.
{%- set staged = '/var/lib/qubicle/31-qubicle-profiles.policy' %}
{%- set live = '/etc/qubes/policy.d/31-qubicle-profiles.policy' %}

qubicle-denials:
  file.exists:
    - name: /etc/qubes/policy.d/32-qubicle.policy
    - failhard: true

qubicle-policy-staged:
  file.managed:
    - name: {{ staged }}
    - contents: {{ policy(settings, profiles) | tojson }}
    - mode: '0644'
    - makedirs: true
    - failhard: true

qubicle-policy-lint:
  cmd.run:
    - name: qubicle-dom0 lint {{ staged }}
    - unless: cmp -s {{ staged }} {{ live }}
    - failhard: true

qubicle-policy:
  file.managed:
    - name: {{ live }}
    - contents: {{ policy(settings, profiles) | tojson }}
    - user: root
    - group: qubes
    - mode: '0664'
    - require:
      - cmd: qubicle-policy-lint
    - failhard: true

qubicle-base-template:
  qvm.template_installed:
    - name: {{ settings.base_template | tojson }}
    - failhard: true

# Two templates, so that no agent is ever installed under the keys.
{%- for template in [settings.agent_template, settings.trusted_template] %}

qubicle-qube-{{ template }}:
  qvm.vm:
    - name: {{ template | tojson }}
    - clone:
      - source: {{ settings.base_template | tojson }}
    - tags:
      - add: [{{ managed }}]
    - failhard: true
{%- endfor %}

{#- Tags come before preferences: a qube left half made is still known as ours, and confined. #}
{%- macro app_qube(qube, template, label, tags, netvm='') %}
qubicle-qube-{{ qube }}:
  qvm.vm:
    - name: {{ qube | tojson }}
    - actions: [present, tags, prefs, service]
    - failhard: true
    - present:
      - template: {{ template | tojson }}
      - label: {{ label }}
    - tags:
      - add: {{ ([managed] + tags) | tojson }}
    - prefs:
      - template: {{ template | tojson }}
      - netvm: {{ netvm | tojson }}
      - default_dispvm: ''
      - audiovm: ''
{%- endmacro %}

{{ app_qube(settings.gateway, settings.trusted_template, 'orange', ['qubicle-gateway'],
            '*default*' if settings.gateway_netvm == 'default' else settings.gateway_netvm) }}

{{ app_qube(settings.vault, settings.trusted_template, 'black', ['qubicle-vault']) }}
    - service:
      - enable: [qubicle-vault-agent]

{#- The disposable for checks belongs to no profile, and has room for the work of each. #}
{%- set disposables = profiles | dictsort(true) | map('last') | list %}
{%- if disposables %}
  {%- set checks = {'dispvm': settings.check_dispvm, 'preload': 0, 'gui': false} %}
  {%- for key in ['memory_mib', 'vcpus', 'private_gib', 'max_life', 'workspace'] %}
    {%- do checks.update({key: disposables | map(attribute=key) | max}) %}
  {%- endfor %}
  {%- do disposables.append(checks) %}
{%- endif %}

{%- for profile in disposables %}
{%- set qube = profile.dispvm %}

{{ app_qube(qube, settings.agent_template, 'red', ['qubicle-agent'] + grants.get(qube, ['qubicle-checks'])) }}
      - template_for_dispvms: true
      - guivm: {{ ('*default*' if profile.gui else '') | tojson }}
      {#- Linux cannot balloon to much more than ten times the memory that it booted with. #}
      - memory: {{ [400, profile.memory_mib // 8] | max }}
      - maxmem: {{ profile.memory_mib }}
      - vcpus: {{ profile.vcpus }}

# The workspace is under /var/tmp. With root read-only, what is written there goes to
# the volatile volume, which dom0 encrypts with a key that ends with the disposable.
{%- for volume, property, value in [('root', 'rw', 'False'), ('volatile', 'ephemeral', 'True')] %}

qubicle-{{ volume }}-{{ qube }}:
  cmd.run:
    - name: qvm-volume config {{ qube }}:{{ volume }} {{ property }} {{ value }}
    - unless: test "$(qvm-volume info {{ qube }}:{{ volume }} {{ property }})" = {{ value }}
    - failhard: true
{%- endfor %}

qubicle-private-{{ qube }}:
  cmd.run:
    - name: qvm-volume resize {{ qube }}:private {{ profile.private_gib * 1024 ** 3 }}
    - unless: test "$(qvm-volume info {{ qube }}:private size)" -ge {{ profile.private_gib * 1024 ** 3 }}
    - failhard: true

qubicle-features-{{ qube }}:
  qvm.features:
    - name: {{ qube | tojson }}
    - set:
      - qubicle-max-life: '{{ profile.max_life }}'
      # A disposable can read this copy, and returns its work before it is killed.
      - vm-config.qubicle-max-life: '{{ profile.max_life }}'
      - vm-config.qubicle-workspace: {{ profile.workspace }}
    {%- if profile.gui %}
      - qubicle-gui: '1'
    {%- else %}
    - default: [qubicle-gui]
    {%- endif %}
    - failhard: true

# Qubes does not renew a preloaded disposable when its template's tags or features change.
qubicle-unload-{{ qube }}:
  qvm.features:
    - name: {{ qube | tojson }}
    - default: [preload-dispvm-max]
    {%- if profile.preload %}
    - onchanges:
      - qvm: qubicle-qube-{{ qube }}
      - cmd: qubicle-root-{{ qube }}
      - cmd: qubicle-volatile-{{ qube }}
      - qvm: qubicle-features-{{ qube }}
    {%- endif %}
    - failhard: true
{%- if profile.preload %}

qubicle-can-preload-{{ qube }}:
  test.fail_without_changes:
    - name: {{ (settings.agent_template ~ ' is too old for preloaded disposables: update it to Qubes OS 4.3, or set preload to 0') | tojson }}
    - unless: qvm-features {{ settings.agent_template }} supported-rpc.qubes.WaitForRunningSystem
    - failhard: true

qubicle-preload-{{ qube }}:
  qvm.features:
    - name: {{ qube | tojson }}
    - set:
      - preload-dispvm-max: '{{ profile.preload }}'
    - failhard: true
{%- endif %}
{%- endfor %}

qubicle-reap:
  service.running:
    - name: qubicle-reap.timer
    - enable: true
    - failhard: true

# Last of all, when the disposables are confined, qubes may start them.
{%- for qube, tags in grants | dictsort if not tags[0].startswith('qubicle-agent-') %}

qubicle-grant-{{ qube }}:
  qvm.vm:
    - name: {{ qube | tojson }}
    - tags:
      - add: {{ tags | tojson }}
    {%- if 'qubicle-signer-' in tags | join(' ') %}
    - service:
      - enable: [qubicle-ssh-agent]
    {%- endif %}
    - failhard: true
{%- endfor %}

# Stateful, with its report on stderr, so that a check that passes is not counted as a change.
qubicle-check:
  cmd.run:
    - name: qubicle-dom0 check >&2
    - stateful: true

{%- endif %}
