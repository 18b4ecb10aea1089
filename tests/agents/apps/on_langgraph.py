from desk import QUESTION, URL, instructions, open_ticket
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


async def answer():
    model = ChatOpenAI(model="desk", base_url=f"{URL}/v1", api_key="none").bind_tools([open_ticket])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([open_ticket]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    state = await graph.compile().ainvoke({"messages": [("system", instructions()), ("user", QUESTION)]})
    return state["messages"][-1].content
