# For both versions. Prints the properties that a class reference can leave out: internal ones, and the Godot 3
# names that a class still takes so that old scenes load.
extends SceneTree


func _init():
	for owner in ClassDB.get_class_list():
		for property in ClassDB.class_get_property_list(owner, true):
			print("property ", owner, " ", property.name)
	Engine.print_error_messages = false
	var candidates = ConfigFile.new()
	candidates.load("res://candidates.cfg")
	for owner in candidates.get_sections():
		var is_in_scenes = ClassDB.is_parent_class(owner, "Node") or ClassDB.is_parent_class(owner, "Resource")
		if is_in_scenes and ClassDB.call("can_instantiate", owner):
			var object = ClassDB.call("instantiate", owner)
			for property in candidates.get_section_keys(owner):
				if object and takes(object, property):
					print("property ", owner, " ", property)
	print("harness ends")
	quit()


# A property that the object lacks is an error, which ends the function with null.
func takes(object, property):
	object[property] = true
	return true
