# Scripted answers for the shipped items. They are model-written examples, and measure no model.
# source and target: the API in Godot 3 and in Godot 4. wrong: a first attempt that a check must reject.

rpc:
  source: 'remote func'
  target: '@rpc'
  godot3: |
    extends Node

    remote func receive_chat(message):
    	print(message)

    func send_chat(message):
    	rpc("receive_chat", message)
  godot4: |
    extends Node

    @rpc("any_peer")
    func receive_chat(message):
    	print(message)

    func send_chat(message):
    	receive_chat.rpc(message)
  wrong:
    godot3: |
      extends Node

      @rpc("any_peer")
      func receive_chat(message):
      	print(message)

      func send_chat(message):
      	rpc("receive_chat", message)
    api_mapping:
      confidence: 0.9
await-timer:
  source: 'yield'
  target: 'await'
  godot3: |
    extends Node2D

    func vanish():
    	yield(get_tree().create_timer(1.0), "timeout")
    	hide()
  godot4: |
    extends Node2D

    func vanish():
    	await get_tree().create_timer(1.0).timeout
    	hide()
  wrong:
    docs_chunks:
      section_path: 'Scripting'
instancing:
  source: 'instance()'
  target: 'instantiate()'
  godot3: |
    extends Node

    func spawn(scene: PackedScene):
    	add_child(scene.instance())
  godot4: |
    extends Node

    func spawn(scene: PackedScene):
    	add_child(scene.instantiate())
  wrong:
    godot4: |
      extends Node

      func spawn(scene: PackedScene):
      	add_child(scene.instance())
    api_mapping:
      source_api: 'instantiate()'
      target_api: 'instance()'
signal-connect:
  source: 'connect("pressed", self, "_on_pressed")'
  target: 'pressed.connect(_on_pressed)'
  godot3: |
    extends Button

    func _ready():
    	connect("pressed", self, "_on_pressed")

    func _on_pressed():
    	text = "Done"
  godot4: |
    extends Button

    func _ready():
    	pressed.connect(_on_pressed)

    func _on_pressed():
    	text = "Done"
signal-emit:
  source: 'emit_signal("scored", points)'
  target: 'scored.emit(points)'
  godot3: |
    extends Node

    signal scored(points)

    func score(points):
    	emit_signal("scored", points)
  godot4: |
    extends Node

    signal scored(points)

    func score(points):
    	scored.emit(points)
export:
  source: 'export(int, 0, 500)'
  target: '@export_range(0, 500)'
  godot3: |
    extends Node2D

    export(int, 0, 500) var speed = 120

    func _process(delta):
    	position.x += speed * delta
  godot4: |
    extends Node2D

    @export_range(0, 500) var speed = 120

    func _process(delta):
    	position.x += speed * delta
onready:
  source: 'onready var'
  target: '@onready var'
  godot3: |
    extends Node

    onready var label = $Label

    func greet():
    	label.text = "Hello"
  godot4: |
    extends Node

    @onready var label = $Label

    func greet():
    	label.text = "Hello"
setter:
  source: 'setget'
  target: 'set(value):'
  godot3: |
    extends Node

    var health = 100 setget set_health

    func set_health(value):
    	health = clamp(value, 0, 100)
  godot4: |
    extends Node

    var health = 100:
    	set(value):
    		health = clamp(value, 0, 100)
body-2d:
  source: 'KinematicBody2D'
  target: 'CharacterBody2D'
  godot3: |
    extends KinematicBody2D

    var velocity = Vector2.ZERO

    func _physics_process(delta):
    	velocity.y += 980 * delta
    	velocity = move_and_slide(velocity, Vector2.UP)
  godot4: |
    extends CharacterBody2D

    func _physics_process(delta):
    	velocity.y += 980 * delta
    	move_and_slide()
rigid-3d:
  source: 'RigidBody'
  target: 'RigidBody3D'
  godot3: |
    extends RigidBody

    func launch():
    	apply_central_impulse(Vector3.UP * 5)
  godot4: |
    extends RigidBody3D

    func launch():
    	apply_central_impulse(Vector3.UP * 5)
tween:
  source: 'interpolate_property()'
  target: 'tween_property()'
  godot3: |
    extends Node2D

    func fade():
    	var tween = Tween.new()
    	add_child(tween)
    	tween.interpolate_property(self, "modulate:a", 1.0, 0.0, 0.5)
    	tween.start()
  godot4: |
    extends Node2D

    func fade():
    	create_tween().tween_property(self, "modulate:a", 0.0, 0.5).from(1.0)
file-write:
  source: 'File.new()'
  target: 'FileAccess.open()'
  godot3: |
    extends Node

    func save(player):
    	var file = File.new()
    	if file.open("user://name.txt", File.WRITE) == OK:
    		file.store_string(player)
    		file.close()
  godot4: |
    extends Node

    func save(player):
    	var file = FileAccess.open("user://name.txt", FileAccess.WRITE)
    	if file:
    		file.store_string(player)
    		file.close()
json:
  source: 'parse_json()'
  target: 'JSON.parse_string()'
  godot3: |
    extends Node

    func read(text):
    	return parse_json(text)
  godot4: |
    extends Node

    func read(text):
    	return JSON.parse_string(text)
directory:
  source: 'Directory'
  target: 'DirAccess'
  godot3: |
    extends Node

    func prepare():
    	return Directory.new().make_dir_recursive("user://shots")
  godot4: |
    extends Node

    func prepare():
    	return DirAccess.make_dir_recursive_absolute("user://shots")
change-scene:
  source: 'change_scene()'
  target: 'change_scene_to_file()'
  godot3: |
    extends Node

    func open_menu():
    	get_tree().change_scene("res://menu.tscn")
  godot4: |
    extends Node

    func open_menu():
    	get_tree().change_scene_to_file("res://menu.tscn")
host-game:
  source: 'NetworkedMultiplayerENet'
  target: 'ENetMultiplayerPeer'
  godot3: |
    extends Node

    func host():
    	var peer = NetworkedMultiplayerENet.new()
    	peer.create_server(7000, 4)
    	get_tree().network_peer = peer
  godot4: |
    extends Node

    func host():
    	var peer = ENetMultiplayerPeer.new()
    	peer.create_server(7000, 4)
    	multiplayer.multiplayer_peer = peer
authority:
  source: 'is_network_master()'
  target: 'is_multiplayer_authority()'
  godot3: |
    extends Node

    func _ready():
    	set_process_input(is_network_master())
  godot4: |
    extends Node

    func _ready():
    	set_process_input(is_multiplayer_authority())
array-empty:
  source: 'empty()'
  target: 'is_empty()'
  godot3: |
    extends Node

    var jobs = []

    func next_job():
    	return null if jobs.empty() else jobs.pop_front()
  godot4: |
    extends Node

    var jobs = []

    func next_job():
    	return null if jobs.is_empty() else jobs.pop_front()
random-range:
  source: 'rand_range()'
  target: 'randf_range()'
  godot3: |
    extends Node

    func delay():
    	return rand_range(0.5, 2.0)
  godot4: |
    extends Node

    func delay():
    	return randf_range(0.5, 2.0)
packed-array:
  source: 'PoolVector2Array'
  target: 'PackedVector2Array'
  godot3: |
    extends Line2D

    func _ready():
    	points = PoolVector2Array([Vector2.ZERO, Vector2(64, 0)])
  godot4: |
    extends Line2D

    func _ready():
    	points = PackedVector2Array([Vector2.ZERO, Vector2(64, 0)])
control-size:
  source: 'rect_min_size'
  target: 'custom_minimum_size'
  godot3: |
    extends Panel

    func _ready():
    	rect_min_size = Vector2(200, 80)
  godot4: |
    extends Panel

    func _ready():
    	custom_minimum_size = Vector2(200, 80)
key-input:
  source: 'scancode'
  target: 'keycode'
  godot3: |
    extends Node

    func _input(event):
    	if event is InputEventKey and event.scancode == KEY_ESCAPE:
    		get_tree().quit()
  godot4: |
    extends Node

    func _input(event):
    	if event is InputEventKey and event.keycode == KEY_ESCAPE:
    		get_tree().quit()
redraw:
  source: 'update()'
  target: 'queue_redraw()'
  godot3: |
    extends Node2D

    var radius = 8.0

    func grow():
    	radius += 1
    	update()

    func _draw():
    	draw_circle(Vector2.ZERO, radius, Color(1, 1, 1))
  godot4: |
    extends Node2D

    var radius = 8.0

    func grow():
    	radius += 1
    	queue_redraw()

    func _draw():
    	draw_circle(Vector2.ZERO, radius, Color(1, 1, 1))
window-title:
  source: 'OS.set_window_title()'
  target: 'DisplayServer.window_set_title()'
  godot3: |
    extends Node

    func announce(level):
    	OS.set_window_title(level)
  godot4: |
    extends Node

    func announce(level):
    	DisplayServer.window_set_title(level)
add-numbers:
  source: 'return a + b'
  target: 'return a + b'
  common: |
    extends Node

    func add(a: int, b: int) -> int:
    	return a + b
groups:
  source: 'add_to_group()'
  target: 'add_to_group()'
  common: |
    extends Node

    func _ready():
    	add_to_group("enemies")
  wrong:
    common: |
      extends Node

      func _ready():
      	pass
input-action:
  source: 'Input.is_action_pressed()'
  target: 'Input.is_action_pressed()'
  common: |
    extends Node2D

    func _process(delta):
    	if Input.is_action_pressed("ui_right"):
    		position.x += 100 * delta
match-enum:
  source: 'match'
  target: 'match'
  common: |
    extends Node

    enum State { IDLE, RUN }

    func describe(state):
    	match state:
    		State.IDLE:
    			return "idle"
    		_:
    			return "running"
dictionary:
  source: 'counts.get()'
  target: 'counts.get()'
  common: |
    extends Node

    var counts = {}

    func collect(item):
    	counts[item] = counts.get(item, 0) + 1
distance:
  source: 'distance_to()'
  target: 'distance_to()'
  common: |
    extends Node2D

    func can_reach(point: Vector2) -> bool:
    	return global_position.distance_to(point) < 48
free-children:
  source: 'queue_free()'
  target: 'queue_free()'
  common: |
    extends Node

    func clear():
    	for child in get_children():
    		child.queue_free()
  wrong:
    common: |
      extends Node

      func clear():
      	var children = get_children()
      	while not children.is_empty():
      		children.pop_back().queue_free()
timer-node:
  source: 'Timer.new()'
  target: 'Timer.new()'
  common: |
    extends Node

    func _ready():
    	var timer = Timer.new()
    	timer.one_shot = true
    	add_child(timer)
    	timer.start(2.0)
