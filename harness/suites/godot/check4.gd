# Compiles a project's scripts in Godot 4, without running them.
#
# Compiling calls static initialisers and getters. So this script recurses until the engine refuses one more call,
# and compiles from there: no GDScript function can start.
extends SceneTree

const DEEPER_THAN_ANY_LIMIT = 5000

var plan = ConfigFile.new()
var kept = []


func _initialize():
	plan.load("res://.harness/plan.cfg")
	var resources = plan.get_value("plan", "resources")
	for path in resources:
		var type = resources[path]
		var can_make = ClassDB.class_exists(type) and ClassDB.is_parent_class(type, "Resource") and ClassDB.can_instantiate(type)
		kept.append(ClassDB.instantiate(type) if can_make else Resource.new())
		kept.back().take_over_path(path)
	var uids = plan.get_value("plan", "uids")
	for uid in uids:
		ResourceUID.add_id(ResourceUID.text_to_id(uid), uids[uid])
	# The engine has started an empty node for each autoload. The compiler gets their real scripts.
	var autoloads = plan.get_value("plan", "autoloads")
	for name in autoloads:
		ProjectSettings.set_setting("autoload/" + name, "*" + autoloads[name])
	descend(0)
	quit()


func descend(depth):
	if depth < DEEPER_THAN_ANY_LIMIT and not descend(depth + 1):
		for path in plan.get_value("plan", "scripts"):
			printerr("harness begins ", path)
			kept.append(load(path))
			printerr("harness loaded " if kept.back() else "harness failed ", path)
	return true
