# Generated from src/store/resource.rs. See docs/development.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: writeloops.loopguard.dev
spec:
  group: loopguard.dev
  names:
    kind: WriteLoop
    plural: writeloops
    singular: writeloop
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.shape
      name: Shape
      type: string
    - jsonPath: .status.columns.writers
      name: Writers
      type: string
    - jsonPath: .status.columns.field
      name: Field
      type: string
    - jsonPath: .status.objectCount
      name: Objects
      type: integer
    - jsonPath: .status.columns.rate
      name: Rate
      type: string
    - jsonPath: .status.columns.action
      name: Action
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Writers that keep rewriting ConfigMaps or Secrets, as loopguard found them
        properties:
          spec:
            description: What operators have decided. The guard only reads it.
            properties:
              allow:
                description: >-
                  Neither reject nor annotate the writes in status.decisionScope. This goes
                  before decisions.
                type: boolean
              decisions:
                description: What the commands keep, allow and pause have stored, the latest first.
                items:
                  properties:
                    at:
                      format: date-time
                      nullable: true
                      type: string
                    by:
                      description: Who says that they made it.
                      nullable: true
                      type: string
                    keeper:
                      description: "For keep, the side that wins: a user, a pod, or in a self-fight A or B."
                      nullable: true
                      type: string
                    kind:
                      enum:
                      - pause
                      - allow
                      - keep
                      type: string
                    reason:
                      nullable: true
                      type: string
                    scope:
                      description: The writes that it covers. Without this, it covers status.decisionScope.
                      nullable: true
                      properties:
                        fields:
                          description: A write must change one of these. Without any, every write is covered.
                          items:
                            type: string
                          type: array
                        objects:
                          items:
                            description: >-
                              Each of these names in each of these namespaces. A list that is left out stands
                              for any.
                            properties:
                              names:
                                items:
                                  type: string
                                type: array
                              namespaces:
                                items:
                                  type: string
                                type: array
                              resources:
                                items:
                                  type: string
                                type: array
                            required:
                            - resources
                            type: object
                          type: array
                        writers:
                          description: User names. Without any, every writer is covered.
                          items:
                            type: string
                          type: array
                      required:
                      - objects
                      type: object
                    until:
                      description: When it ends by itself.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - kind
                  type: object
                type: array
              keeper:
                description: |-
                  The side that wins in status.decisionScope: a user, a pod, or in a self-fight A or B. This
                  goes before decisions.
                nullable: true
                type: string
            type: object
          status:
            nullable: true
            properties:
              action:
                description: What the guard does about a loop.
                enum:
                - reported
                - annotated
                - would-refuse
                - refusing
                - paused
                - allowed
                type: string
              chain:
                description: The rollouts that it causes, and the writes that lead to them.
                nullable: true
                properties:
                  causes:
                    description: >-
                      Up to 3 ConfigMaps and Secrets whose writes come before those, in the order of
                      their writes.
                    items:
                      description: A step, and the evidence that ties it to the rollouts.
                      properties:
                        difference:
                          description: |-
                            As a loop's, or "unchanged" or "recreated". It is left out where the source does not show
                            it.
                          nullable: true
                          type: string
                        evidence:
                          description: From the weakest to the strongest.
                          enum:
                          - timing
                          - name
                          - version
                          type: string
                        fields:
                          description: Up to 4 that the latest write changed.
                          items:
                            type: string
                          type: array
                        object:
                          description: Samples sort by name.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                            resource:
                              type: string
                            uid:
                              description: "Empty for a Secret: whoever knows an object's uid can send a review in its name."
                              type: string
                          required:
                          - name
                          - namespace
                          - resource
                          - uid
                          type: object
                        rivals:
                          description: The origins that the object goes back and forth between.
                          items:
                            description: An owner of an object, or what a tool has made the object from.
                            properties:
                              kind:
                                type: string
                              name:
                                type: string
                              namespace:
                                nullable: true
                                type: string
                              source:
                                description: "\"Argo CD\", \"Flux\", \"Helm\", \"cert-manager\", or \"owner\" for one of its ownerReferences."
                                type: string
                            required:
                            - kind
                            - name
                            - source
                            type: object
                          type: array
                        rollouts:
                          description: The rollouts that came after a write of it.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        writers:
                          description: The latest 3.
                          items:
                            description: Names a side.
                            properties:
                              manager:
                                description: The field manager, where that has to stand for the user.
                                nullable: true
                                type: string
                              pod:
                                nullable: true
                                type: string
                              user:
                                description: Empty where no one has authenticated the writer.
                                type: string
                              value:
                                description: "In a self-fight: A for the value that sorts later, B for the other."
                                nullable: true
                                type: string
                            required:
                            - user
                            type: object
                          type: array
                      required:
                      - evidence
                      - fields
                      - object
                      - rollouts
                      - writers
                      type: object
                    type: array
                  rollouts:
                    description: The changes of a pod template that brought no new image.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  stamp:
                    description: The change of the pod template, in one of the loop's workloads.
                    properties:
                      difference:
                        description: |-
                          As a loop's, or "unchanged" or "recreated". It is left out where the source does not show
                          it.
                        nullable: true
                        type: string
                      fields:
                        description: Up to 4 that the latest write changed.
                        items:
                          type: string
                        type: array
                      object:
                        description: Samples sort by name.
                        properties:
                          name:
                            type: string
                          namespace:
                            type: string
                          resource:
                            type: string
                          uid:
                            description: "Empty for a Secret: whoever knows an object's uid can send a review in its name."
                            type: string
                        required:
                        - name
                        - namespace
                        - resource
                        - uid
                        type: object
                      rivals:
                        description: The origins that the object goes back and forth between.
                        items:
                          description: An owner of an object, or what a tool has made the object from.
                          properties:
                            kind:
                              type: string
                            name:
                              type: string
                            namespace:
                              nullable: true
                              type: string
                            source:
                              description: "\"Argo CD\", \"Flux\", \"Helm\", \"cert-manager\", or \"owner\" for one of its ownerReferences."
                              type: string
                          required:
                          - kind
                          - name
                          - source
                          type: object
                        type: array
                      writers:
                        description: The latest 3.
                        items:
                          description: Names a side.
                          properties:
                            manager:
                              description: The field manager, where that has to stand for the user.
                              nullable: true
                              type: string
                            pod:
                              nullable: true
                              type: string
                            user:
                              description: Empty where no one has authenticated the writer.
                              type: string
                            value:
                              description: "In a self-fight: A for the value that sorts later, B for the other."
                              nullable: true
                              type: string
                          required:
                          - user
                          type: object
                        type: array
                    required:
                    - fields
                    - object
                    - writers
                    type: object
                required:
                - causes
                - rollouts
                - stamp
                type: object
              columns:
                description: The summary in short, for tables.
                properties:
                  action:
                    type: string
                  field:
                    type: string
                  rate:
                    type: string
                  writers:
                    type: string
                required:
                - action
                - field
                - rate
                - writers
                type: object
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              decisionScope:
                description: |-
                  The scope of each decision that has none of its own: the loop as it was when the leader
                  first read that decision.
                nullable: true
                properties:
                  fields:
                    description: A write must change one of these. Without any, every write is covered.
                    items:
                      type: string
                    type: array
                  objects:
                    items:
                      description: >-
                        Each of these names in each of these namespaces. A list that is left out stands
                        for any.
                      properties:
                        names:
                          items:
                            type: string
                          type: array
                        namespaces:
                          items:
                            type: string
                          type: array
                        resources:
                          items:
                            type: string
                          type: array
                      required:
                      - resources
                      type: object
                    type: array
                  writers:
                    description: User names. Without any, every writer is covered.
                    items:
                      type: string
                    type: array
                required:
                - objects
                type: object
              detail:
                description: |-
                  What most of its writes do: "reordered" for the same content in another order, or
                  "new-names" for creates. A later release may add others.
                nullable: true
                type: string
              difference:
                description: |-
                  What its values differ in, such as "added-and-removed", "reordered", "only-a-time" or
                  "fixed-values". A later release may add others.
                nullable: true
                type: string
              expires:
                description: >-
                  Unless it is refreshed by then, no guard follows the loop, which counts as
                  ended.
                format: date-time
                nullable: true
                type: string
              fields:
                items:
                  type: string
                type: array
              firstSeen:
                format: date-time
                type: string
              heldSince:
                description: Since when its undos have been rejected, or in audit mode would have been.
                format: date-time
                nullable: true
                type: string
              keeper:
                description: The side that a person has named to win.
                nullable: true
                properties:
                  manager:
                    description: The field manager, where that has to stand for the user.
                    nullable: true
                    type: string
                  pod:
                    nullable: true
                    type: string
                  user:
                    description: Empty where no one has authenticated the writer.
                    type: string
                  value:
                    description: "In a self-fight: A for the value that sorts later, B for the other."
                    nullable: true
                    type: string
                  why:
                    description: "Who has named it: \"operator\" or \"policy\"."
                    type: string
                required:
                - user
                - why
                type: object
              kinds:
                description: The kinds of those resources that are not built in.
                items:
                  description: What a manifest calls a resource.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    resource:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - resource
                  type: object
                nullable: true
                type: array
              lastSeen:
                format: date-time
                type: string
              limit:
                description: >-
                  The write limit under which its writes are rejected, where nothing else is the
                  cause.
                nullable: true
                type: string
              mode:
                description: The furthest mode that the policy gives any of its writes, and what sets that.
                nullable: true
                type: string
              modeSetBy:
                nullable: true
                type: string
              name:
                type: string
              namespaceCount:
                description: Listed or not.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              namespaces:
                description: Up to 20, by name. Those with rejections are the last to be left out.
                items:
                  description: A loop's writes in one namespace, since that has been listed.
                  properties:
                    enforced:
                      description: Whether the latest write here that was over the limit was really rejected.
                      type: boolean
                    lastSeen:
                      format: date-time
                      type: string
                    name:
                      type: string
                    refused:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    sample:
                      description: One of the loop's objects there.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        resource:
                          type: string
                        uid:
                          description: "Empty for a Secret: whoever knows an object's uid can send a review in its name."
                          type: string
                      required:
                      - name
                      - namespace
                      - resource
                      - uid
                      type: object
                    wouldRefuse:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    writes:
                      description: Writes that were let through.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - lastSeen
                  - name
                  - refused
                  - sample
                  - wouldRefuse
                  - writes
                  type: object
                nullable: true
                type: array
              objectCount:
                format: uint64
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation whose decisions the leader is applying.
                format: int64
                nullable: true
                type: integer
              origins:
                description: The origins on which all sides agree. Each side lists its own in full.
                items:
                  description: An owner of an object, or what a tool has made the object from.
                  properties:
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      nullable: true
                      type: string
                    source:
                      description: "\"Argo CD\", \"Flux\", \"Helm\", \"cert-manager\", or \"owner\" for one of its ownerReferences."
                      type: string
                  required:
                  - kind
                  - name
                  - source
                  type: object
                nullable: true
                type: array
              originsOf:
                description: The one object whose origins are given.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  resource:
                    type: string
                  uid:
                    description: "Empty for a Secret: whoever knows an object's uid can send a review in its name."
                    type: string
                required:
                - name
                - namespace
                - resource
                - uid
                type: object
              otherFields:
                description: >-
                  Up to 24 paths that the writes of a fight or self-fight keep changing beside
                  its fields.
                items:
                  type: string
                nullable: true
                type: array
              rateLimited:
                description: The rate limit is slowing some of its objects, or in audit mode would.
                nullable: true
                type: boolean
              rates:
                description: Recent while the loop is active, and over its whole life once it has ended.
                properties:
                  bytesPerMinute:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  refusalsPerMinute:
                    description: Writes that were rejected, or that enforce would have rejected.
                    format: double
                    type: number
                  writesPerMinute:
                    description: Writes that were let through, and so stored unless something else failed them.
                    format: double
                    type: number
                required:
                - bytesPerMinute
                - refusalsPerMinute
                - writesPerMinute
                type: object
              reason:
                description: Why nothing is rejected.
                nullable: true
                type: string
              resource:
                description: >-
                  As kubectl writes it, such as secrets or deployments.apps. Several have commas
                  between.
                type: string
              sampleObjects:
                description: Up to 5, by name. A Secret's uid is left empty.
                items:
                  description: Samples sort by name.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    resource:
                      type: string
                    uid:
                      description: "Empty for a Secret: whoever knows an object's uid can send a review in its name."
                      type: string
                  required:
                  - name
                  - namespace
                  - resource
                  - uid
                  type: object
                type: array
              shape:
                enum:
                - fight
                - self-fight
                - churn
                - recreate
                - no-op
                - rollout
                type: string
              sides:
                description: The evidence about each writer, for whoever names a keeper.
                items:
                  properties:
                    attempts:
                      description: Attempts, rejected ones included.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    direction:
                      description: Whether a side's values sort after or before those that they replace.
                      enum:
                      - up
                      - down
                      - both
                      type: string
                    firstSeen:
                      format: date-time
                      type: string
                    lastSeen:
                      format: date-time
                      type: string
                    manager:
                      description: The field manager of its latest writes. A client chooses that name itself.
                      nullable: true
                      type: string
                    news:
                      description: >-
                        Most of its writes bring a value that the object has not had lately, in any
                        field.
                      nullable: true
                      type: boolean
                    origins:
                      description: The origins of the loop's `originsOf`, as this side last wrote that object.
                      items:
                        description: An owner of an object, or what a tool has made the object from.
                        properties:
                          kind:
                            type: string
                          name:
                            type: string
                          namespace:
                            nullable: true
                            type: string
                          source:
                            description: "\"Argo CD\", \"Flux\", \"Helm\", \"cert-manager\", or \"owner\" for one of its ownerReferences."
                            type: string
                        required:
                        - kind
                        - name
                        - source
                        type: object
                      nullable: true
                      type: array
                    owns:
                      description: It created the object, or gave it its owners.
                      nullable: true
                      type: boolean
                    pods:
                      description: The latest few.
                      items:
                        type: string
                      type: array
                    reactionMs:
                      description: How long the other side's value stands before this side first tries to undo it.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    refusals:
                      description: Those that were rejected, or that enforce would have rejected.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    shield:
                      description: Why it is not rejected.
                      enum:
                      - person
                      - system-user
                      - requires-keeper
                      - rising
                      - deletes
                      - null
                      nullable: true
                      type: string
                    user:
                      type: string
                    writes:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    writesPerMinute:
                      format: double
                      type: number
                    wrote:
                      description: What a side puts in the field. An empty value counts as absent.
                      enum:
                      - same
                      - new
                      - absent
                      type: string
                  required:
                  - attempts
                  - direction
                  - firstSeen
                  - lastSeen
                  - pods
                  - user
                  - writes
                  - writesPerMinute
                  - wrote
                  type: object
                type: array
              state:
                enum:
                - active
                - ended
                type: string
              strayKeeper:
                description: The keeper that the policy names, if that is none of the sides.
                nullable: true
                type: string
              suspected:
                description: >-
                  Its source could not show enough to prove it, such as an audit log without
                  bodies.
                type: boolean
              timeline:
                items:
                  description: One write of a loop.
                  properties:
                    object:
                      description: NAMESPACE/NAME, or the name of a cluster-scoped object.
                      type: string
                    outcome:
                      description: What became of a write.
                      enum:
                      - allowed
                      - probe
                      - would-refuse
                      - refused
                      type: string
                    time:
                      format: date-time
                      type: string
                    value:
                      description: A letter for a side's usual value, or "new", "absent" or "unknown".
                      type: string
                    writer:
                      description: Names a side.
                      properties:
                        manager:
                          description: The field manager, where that has to stand for the user.
                          nullable: true
                          type: string
                        pod:
                          nullable: true
                          type: string
                        user:
                          description: Empty where no one has authenticated the writer.
                          type: string
                        value:
                          description: "In a self-fight: A for the value that sorts later, B for the other."
                          nullable: true
                          type: string
                      required:
                      - user
                      type: object
                  required:
                  - object
                  - outcome
                  - time
                  - value
                  - writer
                  type: object
                type: array
              totals:
                properties:
                  bytes:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  probes:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  refused:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  wouldRefuse:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  writes:
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - bytes
                - probes
                - refused
                - wouldRefuse
                - writes
                type: object
              updated:
                format: date-time
                nullable: true
                type: string
              wide:
                description: One rate limit covers all of its objects.
                type: boolean
              writers:
                items:
                  properties:
                    manager:
                      description: The field manager of its latest writes. A client chooses that name itself.
                      nullable: true
                      type: string
                    pods:
                      items:
                        type: string
                      type: array
                    user:
                      description: Empty where no one has authenticated the writer.
                      type: string
                    writesPerMinute:
                      format: double
                      type: number
                  required:
                  - pods
                  - user
                  - writesPerMinute
                  type: object
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: WriteLoop
        type: object
    served: true
    storage: true
    subresources:
      status: {}
