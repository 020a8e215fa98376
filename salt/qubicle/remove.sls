# sudo qubesctl state.apply qubicle.remove
# Takes back every grant and deletes the disposable templates, the gateway and their templates.
# The vault stays, and so does any template that a remaining qube is based on.
{%- from 'qubicle/settings.jinja' import settings, profiles, errors, refusal with context %}
{%- from 'qubicle/system.jinja' import qubes, managed, unreadable with context %}

{%- if errors or unreadable %}
{{ refusal(errors + unreadable) }}
{%- else %}

{#- Qubes that depend on others come first. A vault is known by its tag, whatever the pillar calls it now. #}
{%- set dispvms = profiles.values() | map(attribute='dispvm') | list + [settings.check_dispvm] %}
{%- set doomed = [] %}
{%- for qube in dispvms + [settings.gateway, settings.agent_template, settings.trusted_template]
      if qube in qubes and managed in qubes[qube].tags and 'qubicle-vault' not in qubes[qube].tags %}
  {%- set dependants = [] %}
  {%- for other, found in qubes.items() if found.template == qube and found.class != 'DispVM' and other not in doomed %}
    {%- do dependants.append(other) %}
  {%- endfor %}
  {%- if not dependants %}
    {%- do doomed.append(qube) %}
  {%- endif %}
{%- endfor %}

# 32-qubicle.policy and the timer go with the package. Until then they confine any disposable that is left.
qubicle-policy-removed:
  file.absent:
    - name: /etc/qubes/policy.d/31-qubicle-profiles.policy
    - failhard: true

qubicle-staged-policy-removed:
  file.absent:
    - name: /var/lib/qubicle/31-qubicle-profiles.policy

{%- for qube, found in qubes | dictsort %}
  {%- set grants = [] %}
  {%- for tag in found.tags if tag.startswith(('qubicle-client-', 'qubicle-signer-')) %}
    {%- do grants.append(tag) %}
  {%- endfor %}
  {%- if grants %}

qubicle-revoke-{{ qube }}:
  qvm.vm:
    - name: {{ qube | tojson }}
    - tags:
      - del: {{ grants | tojson }}
    - service:
      - default: [qubicle-ssh-agent]
  {%- endif %}
{%- endfor %}

{%- for qube in doomed %}
  {%- if qube in dispvms %}

qubicle-unload-{{ qube }}:
  qvm.features:
    - name: {{ qube | tojson }}
    - default: [preload-dispvm-max]
  {%- endif %}

# Preloaded disposables take a moment to go. One that is at work makes this fail, and is left to finish.
qubicle-delete-{{ qube }}:
  qvm.absent:
    - name: {{ qube | tojson }}
    - retry: {attempts: 5, interval: 3}
    - failhard: true
{%- endfor %}

{%- endif %}
